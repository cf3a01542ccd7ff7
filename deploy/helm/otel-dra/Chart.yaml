apiVersion: v2
name: otel-dra
description: A node agent that reports who holds each GPU and exclusive CPU, through which claim, and what they did with it
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.32.0-0"
keywords: [opentelemetry, dra, gpu, cpuset, prometheus]

# dcgm-exporter's series beside the agent's own, from one read of the GPUs, both pushed and served.
node:
  api_server: {start_jitter: 0s} # or the first page may lack the pods that hold claims

receivers:
  nvml:
  cpuset:
  agent:

processors:
  dcgm:
  podresources:
  usage:

exporters:
  otlp_grpc:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:4317}
  prometheus:
    endpoint: ${env:METRICS_ADDRESS:-127.0.0.1:9400}

service:
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [otlp_grpc, prometheus]
    metrics/dcgm:
      receivers: [nvml]
      processors: [dcgm]
      exporters: [otlp_grpc, prometheus]
    logs:
      receivers: [nvml, cpuset]
      processors: [podresources, usage]
      exporters: [otlp_grpc]

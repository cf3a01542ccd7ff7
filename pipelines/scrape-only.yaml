# Serves /metrics and pushes nothing, so there are no events.
receivers:
  nvml:
  cpuset:
  agent:

processors:
  podresources:
  usage:

exporters:
  prometheus:
    # In a pod, set POD_IP from status.podIP so that Prometheus can reach it.
    endpoint: ${env:POD_IP:-127.0.0.1}:9400

service:
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [prometheus]

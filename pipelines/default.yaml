# Pushes metrics and events to a Collector on this node, and serves /metrics on loopback.
receivers:
  nvml:
  cpuset:
  agent:

processors:
  podresources:
  usage:

exporters:
  otlp_grpc:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:4317}
  prometheus:
    endpoint: 127.0.0.1:9400

service:
  interval: 10s
  storage:
    # With a directory, the ledger and the queue survive a restart.
    directory: ${env:OTEL_DRA_STORAGE:-}
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [otlp_grpc, prometheus]
    logs:
      receivers: [nvml, cpuset]
      processors: [podresources, usage]
      exporters: [otlp_grpc]

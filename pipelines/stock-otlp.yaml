# Pushes through OpenTelemetry Python's own OTLP exporter. Any installed exporter can take its place.
#
# Compared with otlp_grpc it costs more CPU, has no queue, and cannot mark a series as ended.
receivers:
  nvml:
  cpuset:
  agent:

processors:
  podresources:
  usage:

exporters:
  sdk:
    exporter: otlp_proto_grpc
    arguments:
      endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:4317}
      timeout: 10 # seconds

service:
  interval: 10s
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [sdk]
    logs:
      receivers: [nvml, cpuset]
      processors: [podresources, usage]
      exporters: [sdk]

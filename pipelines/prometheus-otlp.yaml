# Pushes metrics to a Prometheus that runs with --web.enable-otlp-receiver. Prometheus takes no events.
node:
  pod_labels: [team] # the labels that you bill by

receivers:
  nvml:
  cpuset:
  agent:

processors:
  podresources:
  usage:

exporters:
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_ENDPOINT:-http://127.0.0.1:9090/api/v1/otlp}
    compression: gzip

service:
  storage:
    # With a directory, the ledger and the queue survive a restart.
    directory: ${env:OTEL_DRA_STORAGE:-}
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [otlp_http/prometheus]

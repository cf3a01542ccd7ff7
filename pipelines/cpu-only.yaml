# For a node with no GPU: exclusive CPUs only, pushed over OTLP and served to Prometheus.
node:
  name: ${env:NODE_NAME:-}

receivers:
  cpuset:
    # The CPU driver's reserved list, such as "0-1,64". Needed only without the API server.
    reserved_cpus: null
    # Such as http://127.0.0.1:8080/metrics. It adds the driver's prepare errors and durations.
    driver_metrics_url: null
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
  pipelines:
    metrics:
      receivers: [cpuset, agent]
      processors: [podresources, usage]
      exporters: [otlp_grpc, prometheus]
    logs:
      receivers: [cpuset]
      processors: [podresources, usage]
      exporters: [otlp_grpc]

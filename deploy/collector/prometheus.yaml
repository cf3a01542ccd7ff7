# Prometheus with no store for events. They go to the Collector's own log, instead of a queue that never drains.
#
#   METRICS_BACKEND_ENDPOINT=http://prometheus:9090/api/v1/otlp \
#     otelcol --config otel-collector.yaml --config deploy/collector/prometheus.yaml
exporters:
  debug/events:
    verbosity: normal

service:
  pipelines:
    logs:
      exporters: [debug/events]

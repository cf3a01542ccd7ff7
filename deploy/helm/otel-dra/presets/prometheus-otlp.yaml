# OTLP to a Prometheus that runs with --web.enable-otlp-receiver. It takes metrics and no events.
env:
  PROMETHEUS_ENDPOINT: http://prometheus-operated.monitoring:9090/api/v1/otlp
config:
  exporters:
    otlp_http/prometheus:
      endpoint: ${env:PROMETHEUS_ENDPOINT}
      compression: gzip
exporterSignals:
  otlp_http/prometheus: [metrics]

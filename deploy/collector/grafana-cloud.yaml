# Metrics and events to Grafana Cloud, so that only the Collector has the token.
#
#   export GRAFANA_CLOUD_ENDPOINT=https://otlp-gateway-ZONE.grafana.net/otlp
#   export GRAFANA_CLOUD_CREDENTIALS=$(printf %s INSTANCE_ID:TOKEN | base64 -w0)
#   otelcol --config otel-collector.yaml --config deploy/collector/grafana-cloud.yaml
exporters:
  otlp_http/metrics: &grafana
    endpoint: ${env:GRAFANA_CLOUD_ENDPOINT}
    headers:
      Authorization: Basic ${env:GRAFANA_CLOUD_CREDENTIALS}
  otlp_http/events: *grafana

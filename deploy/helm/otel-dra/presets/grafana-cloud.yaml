# OTLP to Grafana Cloud. Its OpenTelemetry page gives the endpoint, the instance ID and a token.
#
#   kubectl -n otel-dra create secret generic grafana-cloud \
#     --from-literal endpoint=https://otlp-gateway-ZONE.grafana.net/otlp \
#     --from-literal credentials="$(printf %s INSTANCE_ID:TOKEN | base64 -w0)"
secretEnv:
  GRAFANA_CLOUD_ENDPOINT: {name: grafana-cloud, key: endpoint}
  GRAFANA_CLOUD_CREDENTIALS: {name: grafana-cloud, key: credentials}
config:
  exporters:
    otlp_http/grafana:
      endpoint: ${env:GRAFANA_CLOUD_ENDPOINT}
      headers:
        Authorization: Basic ${env:GRAFANA_CLOUD_CREDENTIALS}
      compression: gzip

# Metrics to Mimir and events to Loki, as one tenant.
#
#   MIMIR_ENDPOINT=http://mimir-gateway.mimir/otlp LOGS_BACKEND_ENDPOINT=http://loki-gateway.loki/otlp \
#     otelcol --config otel-collector.yaml --config deploy/collector/mimir.yaml
exporters:
  otlp_http/metrics:
    endpoint: ${env:MIMIR_ENDPOINT:-http://127.0.0.1:8080/otlp}
    headers: &tenant
      X-Scope-OrgID: ${env:MIMIR_TENANT:-anonymous}
  otlp_http/events:
    headers: *tenant

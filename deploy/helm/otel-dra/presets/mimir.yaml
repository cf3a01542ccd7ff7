# OTLP to Mimir, which takes metrics and no events. It adds the usual suffixes to names, as in hw_power_watts,
# only with -distributor.otel-metric-suffixes-enabled.
env:
  MIMIR_ENDPOINT: http://mimir-gateway.mimir/otlp
  MIMIR_TENANT: anonymous
config:
  exporters:
    otlp_http/mimir:
      endpoint: ${env:MIMIR_ENDPOINT}
      headers:
        X-Scope-OrgID: ${env:MIMIR_TENANT}
      compression: gzip
exporterSignals:
  otlp_http/mimir: [metrics]

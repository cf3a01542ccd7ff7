# OTLP to Mimir, which takes metrics and no events. By default it leaves the suffixes off names, as in hw_power for
# hw_power_watts. The dashboards and the alert rules match both.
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

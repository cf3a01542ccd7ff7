# dcgm-exporter's page, with pods and DRA claims. docs/migration.md has every setting.
node:
  api_server: {start_jitter: 0s} # or the first page may lack the pods that hold claims

receivers:
  nvml:

processors:
  dcgm:
    dialect: 4.8.2 # or 4.8.3, 4.9.0: the release that your dashboards were built on
    counters_file: null # null: that release's default counters

exporters:
  prometheus:
    endpoint: ${env:METRICS_ADDRESS:-127.0.0.1:9400}

service:
  interval: 30s
  pipelines:
    metrics:
      receivers: [nvml]
      processors: [dcgm]
      exporters: [prometheus]

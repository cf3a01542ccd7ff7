# Metrics and events to Datadog through its exporter, which is in the contrib distribution and not in the small
# build of manifest.yaml. Give the agents' exporter `layout: resource` and `temporality: delta`: Datadog then tags
# each point with its workload, and any replica of the Collector can take any request.
#
#   DD_API_KEY=... otelcol-contrib --config otel-collector.yaml --config deploy/collector/datadog.yaml
exporters:
  datadog:
    api:
      key: ${env:DD_API_KEY}
      site: ${env:DD_SITE:-datadoghq.com}
    sending_queue:
      storage: file_storage

service:
  pipelines:
    metrics:
      exporters: [datadog]
    logs:
      exporters: [datadog]

# Serves /metrics for the OpenMetrics check of the node's Datadog Agent. A scrape has no events. The check's
# settings, which make Datadog's tags name the workload, are in
# deploy/helm/otel-dra/presets/datadog-autodiscovery.yaml.
node:
  pod_labels: [team] # the labels that you bill by

receivers:
  nvml:
  cpuset:
  agent:

processors:
  podresources:
  usage:

exporters:
  prometheus:
    # In a pod, set POD_IP from status.podIP so that the Agent can reach it.
    endpoint: ${env:POD_IP:-127.0.0.1}:9400

service:
  storage:
    # With a directory, the ledger and the queue survive a restart.
    directory: ${env:OTEL_DRA_STORAGE:-}
  pipelines:
    metrics:
      receivers: [nvml, cpuset, agent]
      processors: [podresources, usage]
      exporters: [prometheus]

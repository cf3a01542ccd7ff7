# In place of dcgm-exporter: its names and labels on port 9400, beside the native ones.
config:
  node:
    api_server: {start_jitter: 0s} # or the first page may lack the pods that hold claims
  processors:
    dcgm: {} # `counters` takes the text of your counters file
  service:
    pipelines:
      metrics/dcgm:
        receivers: [nvml]
        processors: [dcgm]
        exporters: [prometheus] # to push these names too, add an OTLP exporter's id

# With monitor.enabled, it is scraped as dcgm-exporter is by default: the target's pod, namespace and container
# win, and the workload's become exported_pod, exported_namespace and exported_container. If your queries say
# `pod`, set honorLabels: true.
monitor:
  kind: ServiceMonitor
  endpoint:
    honorLabels: false
    relabelings: []

datadogAnnotations:
  checks:
    dcgm:
      instances:
        - openmetrics_endpoint: http://%%host%%:9400/metrics
          # The check gives these tags the workload's values, so the scraped pod's own are dropped.
          ignore_tags: ["^(kube_namespace|kube_container_name|pod_name):"]

# For GPUs before Hopper (A100, T4, L4), where only DCGM has profiling metrics. dcgm-exporter keeps running
# on this node, and the agent takes those from it. They fill the gaps in the DCGM_FI_PROF_* families, and
# give MIG instances their busy time. Scrape the agent only, or every series is there twice.
receivers:
  nvml:
  agent:
  prometheus_simple:
    endpoint: ${env:DCGM_EXPORTER_ENDPOINT:-127.0.0.1:9400}
    include: ["DCGM_FI_PROF_*"]

processors:
  dcgm:
  podresources:
  usage:

exporters:
  otlp_grpc:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:4317}
  prometheus:
    endpoint: ${env:METRICS_ADDRESS:-127.0.0.1:9401}

service:
  pipelines:
    metrics:
      receivers: [nvml, agent]
      processors: [podresources, usage]
      exporters: [otlp_grpc, prometheus]
    metrics/dcgm:
      receivers: [nvml, prometheus_simple]
      processors: [dcgm]
      exporters: [otlp_grpc, prometheus]
    logs:
      receivers: [nvml]
      processors: [podresources, usage]
      exporters: [otlp_grpc]

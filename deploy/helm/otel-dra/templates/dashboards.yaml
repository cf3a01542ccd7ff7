{{- $dashboards := .Values.dashboards }}
{{- if $dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "otel-dra.fullname" $ }}-dashboard-{{ base $path | trimSuffix ".json" | lower | replace "_" "-" }}
  namespace: {{ $dashboards.namespace | default $.Release.Namespace }}
  {{- include "otel-dra.metadata" (dict
    "root" $
    "component" "dashboard"
    "labels" $dashboards.labels
    "annotations" $dashboards.annotations) | nindent 2 }}
data:
  {{- /* Grafana's sidecar writes every chart's dashboards to one directory, under these names. */}}
  otel-dra-{{ base $path }}: {{ $.Files.Get $path | toRawJson }}
{{- end }}
{{- end }}

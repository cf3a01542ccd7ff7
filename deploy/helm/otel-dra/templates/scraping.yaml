{{- $monitor := .Values.monitor }}
{{- $selector := include "otel-dra.selector" (dict "root" .) }}
{{- $byService := and $monitor.enabled (eq $monitor.kind "ServiceMonitor") }}

{{- $served := false }}
{{- range include "otel-dra.groups" . | fromJsonArray }}
  {{- $address := ((.agentConfig.exporters).prometheus).endpoint | toString }}
  {{- if not (regexMatch `^(127\.|localhost:|\[::1\])` $address) }}
    {{- $served = or $served (include "otel-dra.port" $address) }}
  {{- end }}
{{- end }}
{{- if and (or $monitor.enabled .Values.service.enabled) (not $served) }}
  {{- fail "service.enabled and monitor.enabled need something to scrape: set config.exporters.prometheus.endpoint to :9400" }}
{{- end }}

{{- if or .Values.service.enabled $byService }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "otel-dra.fullname" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict
    "root" .
    "labels" .Values.service.labels
    "annotations" .Values.service.annotations) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{ $selector }}
  ports:
    - {name: metrics, port: 9400, targetPort: metrics}
{{- end }}

{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $monitor.kind }}
metadata:
  name: {{ include "otel-dra.fullname" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict "root" . "labels" $monitor.labels "annotations" $monitor.annotations) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ $selector }}
  {{ $byService | ternary "endpoints" "podMetricsEndpoints" }}:
    {{- $endpoint := dict "port" "metrics" }}
    {{- include "otel-dra.merge" (list $endpoint $monitor.endpoint) }}
    {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}

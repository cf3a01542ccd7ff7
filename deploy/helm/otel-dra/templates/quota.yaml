{{- $classes := list }}
{{- range include "otel-dra.groups" . | fromJsonArray }}
  {{- if and .priorityClassQuota .priorityClassName }}{{ $classes = append $classes .priorityClassName }}{{ end }}
{{- end }}
{{- if $classes }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "otel-dra.fullname" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict "root" .) | nindent 2 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "otel-dra.fullname" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "otel-dra.selector" (dict "root" .) }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- with $policy.scrapers }}
  ingress:
    - ports: [{port: metrics, protocol: TCP}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- include "otel-dra.fields" (pick $policy "egress") | nindent 2 }}
{{- end }}

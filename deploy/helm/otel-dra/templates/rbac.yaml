{{- $ours := dict "root" . }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "otel-dra.serviceAccountName" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict "root" . "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{- $needs := dict }}
{{- range include "otel-dra.groups" . | fromJsonArray }}
  {{- if .usesApi }}
    {{- $_ := set $needs "api" true }}
    {{- if .agentConfig.node.namespace_labels }}{{ $_ := set $needs "namespaces" true }}{{ end }}
    {{- if eq ((.agentConfig.node.api_server).cronjobs | toString) "true" }}{{ $_ := set $needs "jobs" true }}{{ end }}
  {{- end }}
{{- end }}

{{- if and .Values.rbac.create $needs.api }}
{{- /* These two have no namespace, so releases of one name in two namespaces would clash. */}}
{{- $name := list .Release.Namespace (include "otel-dra.fullname" .) | uniq | join "-" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "otel-dra.metadata" $ours | nindent 2 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if $needs.namespaces }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
  {{- if $needs.jobs }}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "otel-dra.metadata" $ours | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "otel-dra.serviceAccountName" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}

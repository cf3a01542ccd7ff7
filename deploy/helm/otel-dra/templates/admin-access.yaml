{{- $wanted := false }}
{{- range include "otel-dra.groups" . | fromJsonArray }}
  {{- $wanted = or $wanted (eq .nvml.route "adminAccess") }}
{{- end }}
{{- if $wanted }}
{{- /* The newest version that the cluster serves; v1 when there is no cluster to ask. */}}
{{- $version := "v1" }}
{{- range list "v1beta1" "v1beta2" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/ResourceClaimTemplate" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- $request := dict "deviceClassName" "gpu.nvidia.com" "allocationMode" "All" "adminAccess" true }}
apiVersion: resource.k8s.io/{{ $version }}
kind: ResourceClaimTemplate
metadata:
  name: {{ include "otel-dra.fullname" . }}-gpus
  namespace: {{ .Release.Namespace }}
  {{- include "otel-dra.metadata" (dict "root" .) | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          {{- eq $version "v1beta1" | ternary $request (dict "exactly" $request) | toYaml | nindent 10 }}
{{- end }}

{{- range $kind, $resources := dict "ModelBackend" .Values.models "Gateway" .Values.gateways }}
{{- range $name, $resource := $resources }}
---
apiVersion: lockgate.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  namespace: {{ $resource.namespace | default $.Release.Namespace | quote }}
  labels: {{ merge (dict "app.kubernetes.io/managed-by" $.Release.Service) ($resource.labels | default dict) | toJson }}
  annotations:
    helm.sh/resource-policy: keep
    {{- if not ($.Capabilities.APIVersions.Has "lockgate.dev/v1alpha1") }}
    {{- /* Helm cannot make a kind together with its CRD. So it comes afterwards, marked for the next upgrade to adopt. */}}
    helm.sh/hook: post-install
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
    {{- end }}
spec: {{ $resource.spec | default dict | toJson }}
{{- end }}
{{- end }}

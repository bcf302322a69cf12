{{- define "belay.dnsRule" -}}
to: {{ toJson .Values.networkPolicy.dns }}
ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
{{- end -}}

{{/* A rule that lets a pod of any namespace call a service. Takes the root and the service's name. */}}
{{- define "belay.callRule" -}}
{{- $ := first . -}}
to:
  - namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ quote $.Release.Namespace }} }
    podSelector:
      matchLabels: {{- include "belay.selector" . | nindent 8 }}
ports: [{ port: {{ (get $.Values (last .)).port }} }]
{{- end -}}

{{/* Where services and jobs may connect, beside each other. */}}
{{- define "belay.egress" -}}
{{- with .Values.networkPolicy.egress -}}
- {{ include "belay.dnsRule" $ | indent 2 | trim }}
{{ toYaml . }}
{{- else -}}
- {}
{{- end -}}
{{- end -}}

{{/* Takes the root and some jobs' names. */}}
{{- define "belay.jobPolicy" -}}
podSelector:
  matchLabels: {{- include "belay.selector" (list (first .) "") | nindent 4 }}
  matchExpressions:
    - { key: app.kubernetes.io/component, operator: In, values: {{ toJson (last .) }} }
policyTypes: [Ingress, Egress]
egress: {{- include "belay.egress" (first .) | nindent 2 }}
{{- end -}}

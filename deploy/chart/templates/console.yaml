{{- /* What the console has beyond the objects of any service. */ -}}
{{- if .Values.console.enabled }}
{{- if not .Values.console.existingSecret }}
{{- $name := include "belay.sessionSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "belay.labels" (list . "console") | nindent 4 }}
data:
  # An upgrade keeps it, or everyone would be signed out.
  secret: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "secret" (randAlphaNum 64 | b64enc) | quote }}
{{- end }}
{{- with .Values.console.ingress }}
{{- if .enabled }}
{{- $host := (urlParse $.Values.console.publicUrl).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "belay.metadata" (list $ "console") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls: [{ hosts: [{{ quote $host }}], secretName: {{ quote . }} }]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "belay.name" $ }}-console, port: { name: api } }
{{- end }}
{{- end }}
{{- end }}

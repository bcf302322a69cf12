{{- with .Values.tls.certManager }}
{{- if .issuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "belay.metadata" (list $ "tls") | nindent 2 }}
spec:
  secretName: {{ include "belay.tlsSecret" $ }}
  issuerRef: { name: {{ quote .issuer }}, kind: {{ quote .kind }}, group: {{ quote .group }} }
  privateKey: { algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always }
  usages: [digital signature, server auth, client auth]
  dnsNames:
    {{- range include "belay.services" $ | fromJsonArray }}
    - {{ include "belay.host" (list $ .) }}
    {{- end }}
    {{- range .dnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
{{- end }}

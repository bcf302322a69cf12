{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $sandboxes := include "belay.sandboxNamespace" . }}
{{- $services := include "belay.services" . | fromJsonArray }}
{{- $visitors := dict "authority" list "console" list "recovery" (list "belay.dev/run") "workspace" (list "belay.dev/run" "belay.dev/saver") }}
{{- range $name := $services }}
{{- $own := get $.Values $name }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "belay.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "belay.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with an empty `from` would admit everyone, so each has a peer or is left out.
  ingress:
    {{- with eq $name "console" | ternary $policy.browsers $policy.clients }}
    - from: {{ toJson . }}
      ports: [{ port: {{ $own.port }} }]
    {{- end }}
    {{- with $policy.scrapers }}
    - from: {{ toJson . }}
      ports: [{ port: {{ $own.telemetryPort }} }]
    {{- end }}
    {{- range $services }}
    {{- if include "belay.peers" (list $ .) | fromJsonArray | has $name }}
    - from:
        - podSelector:
            matchLabels: {{- include "belay.selector" (list $ .) | nindent 14 }}
      ports: [{ port: {{ $own.port }} }]
    {{- end }}
    {{- end }}
    {{- range empty $sandboxes | ternary list (get $visitors $name) }}
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote $sandboxes }} }
          podSelector:
            matchExpressions: [{ key: {{ . }}, operator: Exists }]
      ports: [{ port: {{ $own.port }} }]
    {{- end }}
  egress:
    {{- range include "belay.peers" (list $ $name) | fromJsonArray }}
    - {{ include "belay.callRule" (list $ .) | indent 6 | trim }}
    {{- end }}
    {{- include "belay.egress" $ | nindent 4 }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "belay.metadata" (list . "jobs") | nindent 2 }}
spec: {{- include "belay.jobPolicy" (list . (list "renew" "fence")) | nindent 2 }}
{{- if $sandboxes }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "belay.name" . }}-sandboxes
  namespace: {{ quote $sandboxes }}
  labels: {{- include "belay.labels" (list . "sandboxes") | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{ key: belay.dev/run, operator: Exists }]
  policyTypes: [Ingress, Egress]
  egress:
    - {{ include "belay.dnsRule" . | indent 6 | trim }}
    - {{ include "belay.callRule" (list . "recovery") | indent 6 | trim }}
    - {{ include "belay.callRule" (list . "workspace") | indent 6 | trim }}
    {{- with $policy.sandboxEgress }}{{ toYaml . | nindent 4 }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "belay.name" . }}-savers
  namespace: {{ quote $sandboxes }}
  labels: {{- include "belay.labels" (list . "sandboxes") | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{ key: belay.dev/saver, operator: Exists }]
  policyTypes: [Ingress, Egress]
  egress:
    - {{ include "belay.callRule" (list . "workspace") | indent 6 | trim }}
{{- end }}
{{- end }}

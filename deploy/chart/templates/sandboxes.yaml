{{- with $namespace := include "belay.sandboxNamespace" . }}
{{- $name := include "belay.name" $ }}
{{- $labels := include "belay.labels" (list $ "sandboxes") }}
{{- if $.Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ $.Values.sandboxes.podSecurity }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- with $.Values.sandboxes.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "belay.caConfigMap" $ }}
  namespace: {{ quote $namespace }}
  labels: {{- $labels | nindent 4 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-workspace
  namespace: {{ quote $namespace }}
  labels: {{- $labels | nindent 4 }}
rules:
  # It creates only savers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, patch, delete]
  # Each saver's token.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-workspace
  namespace: {{ quote $namespace }}
  labels: {{- $labels | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-workspace }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-workspace, namespace: {{ quote $.Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "belay.clusterName" $ }}
  labels: {{- $labels | nindent 4 }}
rules:
  # Whether a sandbox's node is ready, or out of service.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "belay.clusterName" $ }}
  labels: {{- $labels | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "belay.clusterName" $ }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-workspace, namespace: {{ quote $.Release.Namespace }} }
{{- end }}

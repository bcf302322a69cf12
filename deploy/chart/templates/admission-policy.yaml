{{- $namespace := include "belay.sandboxNamespace" . }}
{{- if and $namespace .Values.sandboxes.admissionPolicy }}
# A finalizer alone does not protect a claim: once it is deleted, no saver can mount it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "belay.clusterName" . }}
  labels: {{- include "belay.labels" (list . "sandboxes") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ quote $namespace }} }
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status, persistentvolumeclaims, persistentvolumeclaims/status]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [persistentvolumeclaims]
  matchConditions:
    - name: not-belay
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "belay.name" . }}-workspace'
  variables:
    - name: kept
      expression: oldObject.metadata.?finalizers.orValue([]).filter(it, it in ['belay.dev/save', 'belay.dev/stop-proof'])
  validations:
    - expression: request.operation != 'DELETE' || size(variables.kept) == 0
      reason: Forbidden
      message: Belay keeps this claim until its files are saved, and then deletes it
    - expression: request.operation != 'UPDATE' || variables.kept.all(it, it in object.metadata.?finalizers.orValue([]))
      reason: Forbidden
      message: only Belay removes its finalizers, once it has the stop proof or the files
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "belay.clusterName" . }}
  labels: {{- include "belay.labels" (list . "sandboxes") | nindent 4 }}
spec:
  policyName: {{ include "belay.clusterName" . }}
  validationActions: [Deny]
{{- end }}

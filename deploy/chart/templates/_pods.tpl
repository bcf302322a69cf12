{{/* What every container has. */}}
{{- define "belay.container" -}}
{{- with .Values.image -}}
image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}

{{/* What every pod has. Takes the root, and the values that say where it may run. */}}
{{- define "belay.pod" -}}
{{- $ := first . -}}
# A Service named belay-... would set BELAY_* variables, and an unknown one is an error.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
  {{- with $.Values.user }}
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  fsGroup: {{ int64 . }}
  {{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes the root, a role and HOST:PORT. */}}
{{- define "belay.databaseUrl" -}}
{{- $database := (first .).Values.database -}}
postgres://{{ index . 1 | urlquery }}@{{ last . }}/{{ urlquery $database.name }}?sslmode={{ $database.sslMode }}
{{- if $database.caSecret }}&sslrootcert=/etc/belay/database/ca.crt{{ end -}}
{{- end -}}

{{/* The volume that is mounted at /etc/belay/database. Takes the root, and the passwords that the pod may have. */}}
{{- define "belay.databaseVolume" -}}
{{- $database := (first .).Values.database -}}
name: database
projected:
  sources:
    - secret:
        name: {{ quote $database.passwordsSecret }}
        items:
          {{- range last . }}
          - { key: {{ . }}, path: {{ . }} }
          {{- end }}
    {{- with $database.caSecret }}
    - secret:
        name: {{ quote . }}
        items: [{ key: ca.crt, path: ca.crt }]
    {{- end }}
{{- end -}}

{{/* A Job's spec. Takes the root, the job's name, its arguments, and its passwords, of which it uses the first. */}}
{{- define "belay.job" -}}
{{- $ := .root -}}
{{- $password := first .passwords -}}
{{- $role := eq $password "admin" | ternary $.Values.database.adminUser (printf "belay_%s" $password) -}}
backoffLimit: {{ hasKey . "retries" | ternary .retries 3 }}
template:
  metadata:
    labels: {{- include "belay.labels" (list $ .name) | nindent 6 }}
    {{- with $.Values.jobs.podAnnotations }}
    annotations: {{ toJson . }}
    {{- end }}
  spec:
    restartPolicy: Never
    serviceAccountName: {{ include "belay.name" $ }}-{{ .account }}
    automountServiceAccountToken: {{ eq (first .args) "bootstrap" }}
    {{- include "belay.pod" (list $ $.Values.jobs) | nindent 4 }}
    containers:
      - name: {{ .name }}
        {{- include "belay.container" $ | nindent 8 }}
        args: {{ toJson .args }}
        env:
          - name: BELAY_DATABASE__URL
            value: {{ include "belay.databaseUrl" (list $ $role $.Values.database.address) | quote }}
          - name: BELAY_DATABASE__PASSWORD_FILE
            value: /etc/belay/database/{{ $password }}
        resources: {{ toJson $.Values.jobs.resources }}
        volumeMounts:
          - { name: database, mountPath: /etc/belay/database, readOnly: true }
          - { name: tmp, mountPath: /tmp }
    volumes:
      - {{ include "belay.databaseVolume" (list $ .passwords) | indent 8 | trim }}
      - name: tmp
        emptyDir: { medium: Memory, sizeLimit: 1Mi }
{{- end -}}

{{/* The spec of a Job that runs `belay bootstrap`. Takes the root, the job's name and its account's. */}}
{{- define "belay.bootstrap" -}}
{{- $args := list "bootstrap" (printf "--company=%s" .root.Values.company) "--kubernetes-secrets" (include "belay.name" .root) -}}
{{- include "belay.job" (merge (dict "args" $args "passwords" (list "authority")) .) -}}
{{- end -}}

{{/* An account that can keep bootstrap's six Secrets, and touch nothing else. Takes the root, its name and annotations. */}}
{{- define "belay.bootstrapAccount" -}}
{{- $name := include "belay.name" .root -}}
{{- $metadata := include "belay.metadata" (list .root .name) | fromYaml | merge (pick . "annotations") | toYaml -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  # Bootstrap creates by server-side apply, which is how `create` can be limited to names.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-signing-secret]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      {{- range list "recovery" "workspace" "instance-admin" "owner" "platform" }}
      - {{ $name }}-{{ . }}-token
      {{- end }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ .name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-{{ .name }}, namespace: {{ quote .root.Release.Namespace }} }
{{- end -}}

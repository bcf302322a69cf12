{{- /*
Before each install and upgrade: migrate, then bootstrap. Nothing else of the release exists yet on a first install, so
these bring their own account and network policy. A job that fails is kept, for its log.
*/ -}}
{{- define "belay.hook" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- $migrate := dict "root" . "name" "migrate" "account" "setup" "args" (list "migrate") "passwords" (list "admin") }}
{{- if .Values.database.setPasswords }}
{{- $_ := set $migrate "args" (list "migrate" "--passwords-dir" "/etc/belay/database") }}
{{- $_ := set $migrate "passwords" (list "admin" "authority" "recovery" "workspace") }}
{{- end }}
{{ include "belay.bootstrapAccount" (dict "root" . "name" "setup" "annotations" (include "belay.hook" 0 | fromYaml)) }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "belay.metadata" (list . "setup") | nindent 2 }}
  annotations: {{- include "belay.hook" 0 | nindent 4 }}
spec: {{- include "belay.jobPolicy" (list . (list "migrate" "bootstrap")) | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "belay.metadata" (list . "migrate") | nindent 2 }}
  annotations: {{- include "belay.hook" 1 | nindent 4 }}
spec: {{- include "belay.job" $migrate | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "belay.metadata" (list . "bootstrap") | nindent 2 }}
  annotations: {{- include "belay.hook" 2 | nindent 4 }}
spec: {{- include "belay.bootstrap" (dict "root" . "name" "bootstrap" "account" "setup") | nindent 2 }}

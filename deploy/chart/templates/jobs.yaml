{{ include "belay.bootstrapAccount" (dict "root" . "name" "renew") }}
---
# Tokens last 400 days. A service takes up its new one from the mounted Secret, with no restart.
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "belay.metadata" (list . "renew") | nindent 2 }}
spec:
  schedule: {{ quote .Values.jobs.renewalSchedule }}
  concurrencyPolicy: Replace
  jobTemplate:
    spec: {{- include "belay.bootstrap" (dict "root" . "name" "renew" "account" "renew") | nindent 6 }}
---
# Never due. After restoring a backup: kubectl create job fence --from=cronjob/{{ include "belay.name" . }}-fence
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "belay.metadata" (list . "fence") | nindent 2 }}
spec:
  suspend: true
  schedule: "0 0 30 2 *"
  jobTemplate:
    spec:
      {{- $fence := dict "root" . "name" "fence" "account" "renew" "args" (list "fence") "passwords" (list "admin") "retries" 0 }}
      {{- include "belay.job" $fence | nindent 6 }}

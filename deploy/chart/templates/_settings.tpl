{{/* A service's values, over those that all three share, in JSON. Takes the root and the service's name. */}}
{{- define "belay.values" -}}
{{- $values := (first .).Values -}}
{{- mustMergeOverwrite (deepCopy $values.services) (deepCopy (get $values (last .))) | toJson -}}
{{- end -}}

{{/* The settings that the chart gives a service, in YAML. */}}
{{- define "belay.settings" -}}
{{- $ := first . -}}
{{- $name := last . -}}
{{- $own := include "belay.values" . | fromJson -}}
{{- $ip := contains ":" $.Values.listenAddress | ternary (printf "[%s]" $.Values.listenAddress) $.Values.listenAddress -}}
{{- $role := printf "belay_%s" $name -}}
listen: "{{ $ip }}:{{ $own.port }}"
drain_delay: {{ $own.drainSeconds }}s
telemetry:
  listen: "{{ $ip }}:{{ $own.telemetryPort }}"
  format: json
{{- with and (ne $name "console") $.Values.database }}
database:
  url: {{ include "belay.databaseUrl" (list $ $role (.pooler | default .address)) | quote }}
  {{- if .pooler }}
  listen_url: {{ include "belay.databaseUrl" (list $ $role .address) | quote }}
  {{- end }}
  password_file: /etc/belay/database/{{ $name }}
{{- end }}
{{- if or $.Values.tls.cleartext (and (eq $name "console") $own.cleartext) }}
allow_cleartext: true
{{- end }}
{{- if not $.Values.tls.cleartext }}
tls:
  ca_file: /etc/belay/tls/ca.crt
  certificate_file: /etc/belay/tls/tls.crt
  key_file: /etc/belay/tls/tls.key
{{- end }}
{{- if eq $name "authority" }}
authority:
  secret_file: /etc/belay/identity/secret
  {{- with $.Values.console.oidc }}
  {{- if .issuer }}
  oidc: { issuer: {{ quote .issuer }}, audience: {{ quote .clientId }} }
  {{- end }}
  {{- end }}
{{- else }}
peers:
  {{- range include "belay.peers" . | fromJsonArray }}
  {{ . }}: {{ include "belay.address" (list $ .) }}
  {{- end }}
{{- end }}
{{- if has $name (list "recovery" "workspace") }}
token_file: /etc/belay/identity/token
{{- end }}
{{- if eq $name "console" }}
console:
  secret_file: /etc/belay/identity/secret
  tls: {{ not $own.cleartext }}
  {{- with $own.publicUrl }}
  public_url: {{ quote . }}
  {{- end }}
  {{- if $own.oidc.issuer }}
  oidc:
    issuer: {{ quote $own.oidc.issuer }}
    client_id: {{ quote $own.oidc.clientId }}
    {{- if $own.oidc.existingSecret }}
    client_secret_file: /etc/belay/oidc/client-secret
    {{- end }}
  {{- end }}
{{- end }}
{{- if eq $name "workspace" }}
workspace:
  data_dir: /var/lib/belay
  s3:
    {{- range $key, $value := omit $.Values.s3 "credentialsSecret" }}
    {{- with $value }}
    {{ $key }}: {{ quote . }}
    {{- end }}
    {{- end }}
  {{- with include "belay.sandboxNamespace" $ }}
  kubernetes:
    namespace: {{ quote . }}
    saver_template: /etc/belay/settings/saver.json
  {{- end }}
{{- end }}
{{- end -}}

{{/* The pod that the workspace service completes for each save, in YAML. */}}
{{- define "belay.saver" -}}
{{- $saver := .Values.sandboxes.saver -}}
apiVersion: v1
kind: Pod
metadata:
  labels: {{- include "belay.labels" (list . "saver") | nindent 4 }}
  annotations: {{ toJson $saver.podAnnotations }}
spec:
  {{- include "belay.pod" (list . $saver) | nindent 2 }}
  containers:
    - name: saver
      {{- include "belay.container" . | nindent 6 }}
      resources: {{ toJson $saver.resources }}
      {{- if not .Values.tls.cleartext }}
      env:
        - { name: BELAY_CA_FILE, value: /etc/belay/ca/ca.crt }
        # It calls one replica, by its IP address.
        - { name: BELAY_SERVER_NAME, value: {{ include "belay.host" (list . "workspace") }} }
      volumeMounts:
        - { name: ca, mountPath: /etc/belay/ca, readOnly: true }
  volumes:
    - name: ca
      configMap: { name: {{ include "belay.caConfigMap" . | quote }} }
      {{- end }}
{{- end -}}

{{/* The files of a service's ConfigMap. */}}
{{- define "belay.files" -}}
{{- $ := first . -}}
{{- $own := (include "belay.values" . | fromJson).settings -}}
belay.toml: | {{- mustMergeOverwrite (include "belay.settings" . | fromYaml) $own | toToml | trim | nindent 2 }}
{{- if and (eq (last .) "workspace") (include "belay.sandboxNamespace" $) }}
saver.json: | {{- include "belay.saver" $ | fromYaml | toPrettyJson | nindent 2 }}
{{- end }}
{{- end -}}

{{/* What every object's name starts with. A CronJob's name has room for 52 characters. */}}
{{- define "belay.name" -}}
{{- $name := contains "belay" .Release.Name | ternary .Release.Name (printf "%s-belay" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 40 | trimAll "-" -}}
{{- end -}}

{{/* The services that are installed, as a list in JSON. */}}
{{- define "belay.services" -}}
{{- list "authority" "recovery" (.Values.workspace.enabled | ternary "workspace" "") (.Values.console.enabled | ternary "console" "") | compact | toJson -}}
{{- end -}}

{{/* Those that one of them calls, in the same form. Takes the root and a service's name, as do the next few. */}}
{{- define "belay.peers" -}}
{{- $workspace := (first .).Values.workspace.enabled | ternary "workspace" "" -}}
{{- $peers := dict "authority" list "workspace" (list "authority") "recovery" (list "authority" $workspace) "console" (list "authority" "recovery" $workspace) -}}
{{- get $peers (last .) | compact | toJson -}}
{{- end -}}

{{- define "belay.host" -}}
{{- $ := first . -}}
{{- printf "%s-%s.%s.svc" (include "belay.name" $) (last .) $.Release.Namespace -}}
{{- end -}}

{{- define "belay.address" -}}
{{- $ := first . -}}
{{- $scheme := and (eq (last .) "console") $.Values.console.cleartext | ternary "http" (include "belay.scheme" $) -}}
{{- printf "%s://%s:%d" $scheme (include "belay.host" .) (int (get $.Values (last .)).port) -}}
{{- end -}}

{{- define "belay.selector" -}}
app.kubernetes.io/name: belay
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "belay.labels" -}}
{{ include "belay.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* The name, namespace and labels of a component's object. */}}
{{- define "belay.metadata" -}}
name: {{ list (include "belay.name" (first .)) (last .) | compact | join "-" }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "belay.labels" . | nindent 2 }}
{{- end -}}

{{- define "belay.scheme" -}}
{{- .Values.tls.cleartext | ternary "http" "https" -}}
{{- end -}}

{{- define "belay.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "belay.name" .)) -}}
{{- end -}}

{{- define "belay.sessionSecret" -}}
{{- .Values.console.existingSecret | default (printf "%s-session-secret" (include "belay.name" .)) -}}
{{- end -}}

{{/* Empty unless sandboxes run in pods. */}}
{{- define "belay.sandboxNamespace" -}}
{{- if and .Values.workspace.enabled .Values.sandboxes.enabled -}}
{{- .Values.sandboxes.namespace | default (printf "%s-sandboxes" (include "belay.name" .)) -}}
{{- end -}}
{{- end -}}

{{- define "belay.caConfigMap" -}}
{{- .Values.sandboxes.caConfigMap | default (printf "%s-ca" (include "belay.name" .)) -}}
{{- end -}}

{{/* For what belongs to no namespace, and so must differ between releases of the same name. */}}
{{- define "belay.clusterName" -}}
{{- printf "%s.%s" (include "belay.name" .) .Release.Namespace -}}
{{- end -}}

{{- /* What values.schema.json cannot say, or could not say clearly. */ -}}
{{- $tls := .Values.tls -}}
{{- if ne 1 (list $tls.existingSecret $tls.certManager.issuer $tls.cleartext | compact | len) -}}
{{- fail "set exactly one of tls.existingSecret, tls.certManager.issuer and tls.cleartext" -}}
{{- end -}}
{{- if and .Values.workspace.enabled (not .Values.s3.bucket) -}}
{{- fail "set s3.bucket, or workspace.enabled=false if no task has a workspace" -}}
{{- end -}}
{{- with include "belay.sandboxNamespace" . -}}
{{- if eq . $.Release.Namespace -}}
{{- fail "sandboxes.namespace must differ from the release's: a pod there could mount Belay's Secrets" -}}
{{- end -}}
{{- if and (not $tls.cleartext) (not (or $.Values.sandboxes.ca $.Values.sandboxes.caConfigMap)) -}}
{{- fail "set sandboxes.ca or sandboxes.caConfigMap, so that savers can verify the workspace service" -}}
{{- end -}}
{{- if dig "settings" "tls" "mutual" false (include "belay.values" (list $ "workspace") | fromJson) -}}
{{- fail "savers have no certificate, so the workspace service cannot have tls.mutual while sandboxes.enabled is true" -}}
{{- end -}}
{{- end -}}
{{- with .Values.console -}}
{{- if and .enabled (or .ingress.enabled .oidc.issuer) (not .publicUrl) -}}
{{- fail "set console.publicUrl, which the Ingress and the OIDC issuer send browsers to" -}}
{{- end -}}
{{- if and .oidc.issuer (not .oidc.clientId) -}}
{{- fail "set console.oidc.clientId" -}}
{{- end -}}
{{- if and .enabled .ingress.enabled $.Values.networkPolicy.enabled (not $.Values.networkPolicy.browsers) -}}
{{- fail "name the ingress controller in networkPolicy.browsers, or it cannot reach the console" -}}
{{- end -}}
{{- end -}}

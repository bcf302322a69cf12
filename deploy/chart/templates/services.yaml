{{- range $name := include "belay.services" . | fromJsonArray }}
{{- $it := list $ $name }}
{{- $own := include "belay.values" $it | fromJson }}
{{- $prefix := include "belay.name" $ }}
{{- $isConsole := eq $name "console" }}
{{- $oidcSecret := and $isConsole $own.oidc.existingSecret }}
{{- $keepsPods := and (eq $name "workspace") (not (empty (include "belay.sandboxNamespace" $))) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "belay.metadata" $it | nindent 2 }}
  {{- with $own.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "belay.metadata" $it | nindent 2 }}
data: {{- include "belay.files" $it | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "belay.metadata" $it | nindent 2 }}
  {{- with $own.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $own.serviceType }}
  selector: {{- include "belay.selector" $it | nindent 4 }}
  ports:
    - name: api
      port: {{ $own.port }}
      targetPort: api
      {{- if $isConsole }}
      appProtocol: {{ (include "belay.address" $it | urlParse).scheme }}
      {{- else }}
      appProtocol: {{ $.Values.tls.cleartext | ternary "grpc" "tls" }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $own.maxUnavailable }}
  # While PostgreSQL is down no replica is ready, and that must not keep its node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "belay.selector" $it | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "belay.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "belay.labels" $it | fromYaml) $own.podLabels | toYaml | nindent 8 }}
      annotations:
        # Settings are read at the start, so a change of them must replace the pods.
        belay.dev/settings: {{ include "belay.files" $it | sha256sum | quote }}
        {{- with $own.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $prefix }}-{{ $name }}
      automountServiceAccountToken: {{ $keepsPods }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds $own.shutdownSeconds }}
      {{- include "belay.pod" (list $ $own) | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "belay.selector" $it | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "belay.container" $ | nindent 10 }}
          args: [serve, {{ $name }}]
          env:
            - { name: BELAY_CONFIG, value: /etc/belay/settings/belay.toml }
            {{- if $keepsPods }}
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: BELAY_WORKSPACE__KUBERNETES__REPLICA_ADDRESS
              value: {{ include "belay.scheme" $ }}://{{ contains ":" $.Values.listenAddress | ternary "[$(POD_IP)]" "$(POD_IP)" }}:{{ $own.port }}
            {{- end }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- if and (eq $name "workspace") $.Values.s3.credentialsSecret }}
          envFrom:
            - secretRef: { name: {{ quote $.Values.s3.credentialsSecret }} }
          {{- end }}
          ports:
            - { name: api, containerPort: {{ $own.port }} }
            - { name: telemetry, containerPort: {{ $own.telemetryPort }} }
          startupProbe:
            httpGet: { path: /livez, port: telemetry }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: telemetry }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /livez, port: telemetry }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - { name: settings, mountPath: /etc/belay/settings, readOnly: true }
            {{- if not $isConsole }}
            - { name: database, mountPath: /etc/belay/database, readOnly: true }
            {{- else if $oidcSecret }}
            - { name: oidc, mountPath: /etc/belay/oidc, readOnly: true }
            {{- end }}
            - { name: identity, mountPath: /etc/belay/identity, readOnly: true }
            {{- if not $.Values.tls.cleartext }}
            - { name: tls, mountPath: /etc/belay/tls, readOnly: true }
            {{- end }}
            {{- if eq $name "workspace" }}
            - { name: scratch, mountPath: /var/lib/belay }
            - { name: tmp, mountPath: /tmp }
            {{- end }}
            {{- with $own.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: settings
          configMap: { name: {{ $prefix }}-{{ $name }} }
        {{- if $isConsole }}
        - name: identity
          secret: { secretName: {{ include "belay.sessionSecret" $ | quote }} }
        {{- with $oidcSecret }}
        - name: oidc
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- else }}
        - {{ include "belay.databaseVolume" (list $ (list $name)) | indent 10 | trim }}
        - name: identity
          secret: { secretName: {{ $prefix }}-{{ eq $name "authority" | ternary "signing-secret" (printf "%s-token" $name) }} }
        {{- end }}
        {{- if not $.Values.tls.cleartext }}
        - name: tls
          secret: { secretName: {{ include "belay.tlsSecret" $ | quote }} }
        {{- end }}
        {{- if eq $name "workspace" }}
        - name: scratch
          {{- omit $own.scratch "emptyDir" | default $own.scratch | toYaml | nindent 10 }}
        - { name: tmp, emptyDir: {} }
        {{- end }}
        {{- with $own.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}

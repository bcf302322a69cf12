{{- $metadata := include "belay.metadata" (list . "") | fromYaml | merge (pick .Values.monitoring "labels" | deepCopy) | toYaml }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "belay.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    - port: telemetry
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: belay-$1
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | required "files/alerts.yaml is missing from the chart" | replace "doc/runbook.md" .Values.monitoring.runbookUrl | nindent 2 }}
{{- end }}

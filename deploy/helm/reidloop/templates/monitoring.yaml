{{- if .Values.monitoring.enabled }}
{{- $api := dict "root" . "component" "api" "labels" .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name  # the rules expect job="reidloop"
  selector:
    matchLabels:
      {{- include "reidloop.selector" $api | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      authorization:
        credentials:
          name: {{ required "Set monitoring.keySecret." .Values.monitoring.keySecret | quote }}
          key: key
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}

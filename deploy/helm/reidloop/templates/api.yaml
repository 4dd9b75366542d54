{{- $api := dict "root" . "component" "api" "values" .Values.api "args" (list "serve" "--host=0.0.0.0" "--no-worker") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "reidloop.selector" $api | nindent 6 }}
  template:
    {{- include "reidloop.pod" $api | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
spec:
  type: {{ .Values.api.service.type }}
  selector:
    {{- include "reidloop.selector" $api | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "reidloop.selector" $api | nindent 6 }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "reidloop.metadata" $api | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ required "Set ingress.host." .host | quote }}]
      secretName: {{ required "Set ingress.tlsSecret." .tlsSecret | quote }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "reidloop.name" $ }}-api
                port: {name: http}
{{- end }}
{{- end }}

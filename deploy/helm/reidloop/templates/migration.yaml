{{- $migrate := dict "root" . "component" "migrate" "values" .Values.migration "args" (list "migrate") }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reidloop.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    {{- include "reidloop.pod" $migrate | nindent 4 }}

{{- /* Workers have no port and so no probe: `reidloop worker` restarts a consumer that exits. */}}
{{- range $queue, $values := .Values.workers }}
{{- $worker := dict "root" $ "component" (printf "worker-%s" $queue) "values" $values "args" (list "worker" (printf "--queues=%s" $queue)) }}
{{- $scaled := and $.Values.autoscaling.enabled $values.autoscaling }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reidloop.metadata" $worker | nindent 2 }}
spec:
  {{- if not $scaled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    type: Recreate  # a new pod would otherwise wait for the GPU that the old one holds
  selector:
    matchLabels:
      {{- include "reidloop.selector" $worker | nindent 6 }}
  template:
    {{- include "reidloop.pod" $worker | nindent 4 }}
{{- if $scaled }}
{{- $own := printf `{namespace="%s",service="%s-api",queue="%s"}` $.Release.Namespace (include "reidloop.name" $) $queue }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "reidloop.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "reidloop.name" $ }}-{{ $worker.component }}
  minReplicaCount: {{ $values.autoscaling.minReplicas }}
  maxReplicaCount: {{ $values.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Set autoscaling.prometheusUrl." $.Values.autoscaling.prometheusUrl | quote }}
        # A worker for each stage that waits or runs. Every API pod reports the same figure.
        query: {{ printf "max(reidloop_queue_depth%s + reidloop_stages_running%s)" $own $own | quote }}
        threshold: "1"
        ignoreNullValues: "false"  # an API that is down must not scale the workers to zero
    # Kubernetes does not know which pod is busy, so none may go while any is. A `Value` at its threshold asks
    # for the present number of pods, and the trigger that asks for more wins.
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: {{ quote $.Values.autoscaling.prometheusUrl }}
        query: {{ printf "max(reidloop_stages_running%s) > bool 0" $own | quote }}
        threshold: "1"
        ignoreNullValues: "false"
{{- end }}
{{- end }}

{{- define "reidloop.name" -}}
{{ ternary .Release.Name (printf "%s-reidloop" .Release.Name) (contains "reidloop" .Release.Name) | trunc 48 | trimSuffix "-" }}
{{- end }}

{{/* These take a dict of `root` and `component`. */}}
{{- define "reidloop.selector" -}}
app.kubernetes.io/name: reidloop
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "reidloop.metadata" -}}
name: {{ include "reidloop.name" .root }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "reidloop.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* A pod's template. It also takes `values`, the component's own, and the command's `args`. */}}
{{- define "reidloop.pod" -}}
{{- $all := .root.Values -}}
{{- $isApi := eq .component "api" -}}
{{- $pretrained := and (has .component (list "api" "worker-gpu")) $all.pretrainedClaim -}}
{{- $keys := list "S3_ACCESS_KEY" "S3_SECRET_KEY" "S3_SESSION_TOKEN" -}}
{{- $secrets := list "DATABASE_URL" "BROKER_URL" -}}
{{- if ne (toString $all.settings.S3_CREDENTIALS) "role" -}}
{{- $secrets = concat $secrets $keys -}}
{{- end -}}
{{- $_ := required "Set settings.S3_ENDPOINT to your store's host:port." $all.settings.S3_ENDPOINT -}}
metadata:
  labels:
    {{- include "reidloop.selector" . | nindent 4 }}
spec:
  restartPolicy: {{ ternary "Never" "Always" (eq .component "migrate") }}
  {{- with $all.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with .values.runtimeClassName | default $all.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false  # their variables would begin with REIDLOOP_
  shareProcessNamespace: true  # the pause container then reaps the children of a killed consumer
  terminationGracePeriodSeconds: 45
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  imagePullSecrets: {{ toJson $all.image.pullSecrets }}
  nodeSelector: {{ .values.nodeSelector | default dict | toJson }}
  tolerations: {{ .values.tolerations | default list | toJson }}
  containers:
    - name: reidloop
      image: {{ printf "%s:%s" (required "Set image.repository to where you pushed the image." $all.image.repository) (toString (default .root.Chart.AppVersion $all.image.tag)) | quote }}
      imagePullPolicy: {{ $all.image.pullPolicy }}
      args: {{ toJson .args }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- $resources := deepCopy .values.resources }}
      {{- with .values.gpus }}
      {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" (toString .))) }}
      {{- end }}
      {{- if not $all.scratchStorageClass }}
      {{- /* An emptyDir's limit reserves nothing, and the scheduler would put pods on a disk too small for them. */}}
      {{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" .values.scratch)) }}
      {{- end }}
      resources: {{ toJson $resources }}
      env:
        - {name: HOME, value: /tmp}
        - {name: HF_HOME, value: /tmp/hub}
        {{- if not (hasKey $all.settings "HOME") }}
        - {name: REIDLOOP_HOME, value: /tmp/reidloop}
        {{- end }}
        {{- /* torch counts the node's cores, and not the pod's. */}}
        - name: OMP_NUM_THREADS
          valueFrom:
            resourceFieldRef: {resource: requests.cpu, divisor: "1"}
        {{- range ternary (append $secrets "ADMIN_KEY") $secrets $isApi }}
        - name: REIDLOOP_{{ . }}
          valueFrom:
            secretKeyRef:
              name: {{ required "Set existingSecret; values.yaml lists its keys." $all.existingSecret | quote }}
              key: REIDLOOP_{{ . }}
              optional: {{ eq . "S3_SESSION_TOKEN" }}
        {{- end }}
        {{- range $name, $value := $all.settings }}
        {{- if or (hasPrefix "REIDLOOP_" $name) (not (regexMatch "^[A-Z0-9_]+$" $name)) }}
        {{- fail (printf "settings.%s is no setting's name. Write it in capitals, without REIDLOOP_." $name) }}
        {{- end }}
        {{- if has $name (concat $secrets $keys (list "ADMIN_KEY")) }}
        {{- fail (printf "settings.%s is secret. Put it in existingSecret." $name) }}
        {{- end }}
        {{- /* As JSON, since `quote` writes a large number with an exponent. */}}
        - name: REIDLOOP_{{ $name }}
          value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
        {{- end }}
        {{- if and .values.gpus (not (hasKey $all.settings "REQUIRE_GPU")) }}
        - {name: REIDLOOP_REQUIRE_GPU, value: "true"}  # or it would train on the CPU beside a card that it cannot use
        {{- end }}
        {{- if and $pretrained (not (hasKey $all.settings "PRETRAINED_DIR")) }}
        - {name: REIDLOOP_PRETRAINED_DIR, value: /pretrained}
        {{- end }}
        {{- range $all.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        {{- if $pretrained }}
        - {name: pretrained, mountPath: /pretrained, readOnly: true}
        {{- end }}
        {{- range $all.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
      {{- if $isApi }}
      ports:
        - {name: http, containerPort: 8000}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 36
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:  # search goes on without these two, and their outage would remove every pod at once
        httpGet: {path: "/readyz?without=broker&without=store", port: http}
        timeoutSeconds: 4
      lifecycle:
        preStop:  # while the Service stops sending requests
          sleep: {seconds: 5}
      {{- end }}
  volumes:
    - name: scratch
      {{- if $all.scratchStorageClass }}
      ephemeral:
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteOnce]
            storageClassName: {{ quote $all.scratchStorageClass }}
            resources:
              requests: {storage: {{ quote .values.scratch }}}
      {{- else }}
      emptyDir:
        sizeLimit: {{ .values.scratch | quote }}
      {{- end }}
    {{- if $pretrained }}
    - name: pretrained
      persistentVolumeClaim: {claimName: {{ $pretrained | quote }}, readOnly: true}
    {{- end }}
    {{- range $all.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

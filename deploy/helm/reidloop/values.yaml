image:
  repository: ""  # required: where you pushed the image of deploy/Dockerfile
  tag: ""  # unset, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a Secret of yours with REIDLOOP_DATABASE_URL, REIDLOOP_BROKER_URL, REIDLOOP_S3_ACCESS_KEY,
# REIDLOOP_S3_SECRET_KEY and REIDLOOP_ADMIN_KEY. Only the API is given the last. It may also hold
# REIDLOOP_S3_SESSION_TOKEN. With `S3_CREDENTIALS: role` among the settings, it needs no S3 keys.
existingSecret: ""

# A ServiceAccount of yours for every pod, such as one that is bound to a role for S3.
serviceAccountName: ""

# The RuntimeClass of every pod. `api`, `migration` and each of `workers` may name one of its own.
runtimeClassName: ""

# Each pod's `scratch` is the size of its /tmp, which is reserved on its node's disk. With a StorageClass, it is
# a volume that lives as long as the pod, and the node's disk may be small.
scratchStorageClass: ""

# Any other setting of docs/reference/settings.md, in capitals and without its prefix. Every pod gets them all.
settings:
  S3_ENDPOINT: ""  # required: host:port
  WEBHOOK_HOSTS: ""  # where webhooks may go, as one string with commas; the control worker sends them

# A ReadOnlyMany PersistentVolumeClaim that `reidloop fetch` has filled, for the training pods and the API's
# detector. Unset, each of those pods downloads the files.
pretrainedClaim: ""

# For every pod: a private certificate authority and its SSL_CERT_FILE, for example.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

api:
  replicas: 2
  scratch: 10Gi
  resources:
    requests: {cpu: "2", memory: 3Gi}
    limits: {memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  service: {type: ClusterIP, port: 8000}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""  # required with an ingress, since requests carry keys and photographs
  annotations: {}  # raise your controller's limits on a body's size and time, for uploads

# One Deployment for each queue. `scratch` needs about three times the largest archive.
workers:
  gpu:
    replicas: 1
    gpus: 1  # 0 trains on the CPU
    runtimeClassName: ""  # such as nvidia, where that is not the nodes' default runtime
    scratch: 100Gi
    resources:
      requests: {cpu: "4", memory: 12Gi}
      limits: {memory: 24Gi}
    nodeSelector: {}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    autoscaling: {minReplicas: 0, maxReplicas: 2}
  cpu:
    replicas: 1
    scratch: 100Gi
    resources:
      requests: {cpu: "2", memory: 3Gi}
      limits: {memory: 8Gi}
    autoscaling: {minReplicas: 0, maxReplicas: 4}
  control:  # it runs the sweeper, so it is never scaled to zero
    replicas: 1
    scratch: 100Gi
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 4Gi}

migration:
  scratch: 1Gi
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

# Needs the Prometheus Operator. It adds a ServiceMonitor, and the rules of alerts.yml.
monitoring:
  enabled: false
  keySecret: ""  # a Secret whose `key` is a read-only API key
  labels: {}  # by which your Prometheus selects them

# Needs KEDA, and a Prometheus that scrapes the API. Each queue gets a worker for each stage that is due,
# and loses none while a stage of that queue runs.
autoscaling:
  enabled: false
  prometheusUrl: ""

# `make .env` writes fresh secrets and chooses the gpu profile. Without a GPU, set COMPOSE_PROFILES=cpu there.
name: reidloop

x-reidloop: &reidloop
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 45s
  environment: &settings
    # The three servers below, unless .env names others. An S3 key that is set empty stays so, for a role.
    REIDLOOP_DATABASE_URL: ${REIDLOOP_DATABASE_URL:-postgresql://reidloop:${POSTGRES_PASSWORD:?run make .env}@postgres/reidloop}
    REIDLOOP_BROKER_URL: ${REIDLOOP_BROKER_URL:-redis://:${REDIS_PASSWORD:?run make .env}@redis}
    REIDLOOP_S3_ENDPOINT: ${REIDLOOP_S3_ENDPOINT:-s3:9000}
    REIDLOOP_S3_ACCESS_KEY: ${REIDLOOP_S3_ACCESS_KEY-reidloop}
    REIDLOOP_S3_SECRET_KEY: ${REIDLOOP_S3_SECRET_KEY-${S3_SECRET_KEY:?run make .env}}
    # Compose has no "else". This gives "on" for a store of yours, and "n" for the one below, which has no TLS.
    REIDLOOP_S3_SECURE: ${REIDLOOP_S3_SECURE:-${REIDLOOP_S3_ENDPOINT:+o}n}
    # An empty setting has its default.
    REIDLOOP_S3_SESSION_TOKEN: ${REIDLOOP_S3_SESSION_TOKEN:-}
    REIDLOOP_S3_CREDENTIALS: ${REIDLOOP_S3_CREDENTIALS:-}
    REIDLOOP_S3_ROLE_ENDPOINT: ${REIDLOOP_S3_ROLE_ENDPOINT:-}
    REIDLOOP_S3_BUCKET: ${REIDLOOP_S3_BUCKET:-}
    REIDLOOP_S3_REGION: ${REIDLOOP_S3_REGION:-}
    REIDLOOP_LOG_FORMAT: ${REIDLOOP_LOG_FORMAT:-}
    REIDLOOP_LOG_LEVEL: ${REIDLOOP_LOG_LEVEL:-}
    REIDLOOP_STARTER: ${REIDLOOP_STARTER:-}
    REIDLOOP_HUB_RETRY_SECONDS: ${REIDLOOP_HUB_RETRY_SECONDS:-}
    REIDLOOP_DETECTOR: ${REIDLOOP_DETECTOR:-}
    REIDLOOP_DETECTOR_MEGAPIXELS: ${REIDLOOP_DETECTOR_MEGAPIXELS:-}
    REIDLOOP_SERVING_RUNTIME: ${REIDLOOP_SERVING_RUNTIME:-}
    REIDLOOP_MAX_QUEUED_REQUESTS: ${REIDLOOP_MAX_QUEUED_REQUESTS:-}
    REIDLOOP_SEARCH_SECONDS: ${REIDLOOP_SEARCH_SECONDS:-}
    REIDLOOP_WAIT_SECONDS: ${REIDLOOP_WAIT_SECONDS:-}
    REIDLOOP_SILENT_CLIENT_SECONDS: ${REIDLOOP_SILENT_CLIENT_SECONDS:-}
    REIDLOOP_UPDATE_NICENESS: ${REIDLOOP_UPDATE_NICENESS:-}
    REIDLOOP_GATE_MIN_GAIN: ${REIDLOOP_GATE_MIN_GAIN:-}
    REIDLOOP_GATE_MAX_FORGETTING: ${REIDLOOP_GATE_MAX_FORGETTING:-}
    REIDLOOP_GATE_MAX_UNSEEN_DROP: ${REIDLOOP_GATE_MAX_UNSEEN_DROP:-}
    REIDLOOP_GATE_MAX_MAPPING_LOSS: ${REIDLOOP_GATE_MAX_MAPPING_LOSS:-}
    REIDLOOP_GATE_MAX_DOUBT: ${REIDLOOP_GATE_MAX_DOUBT:-}
    REIDLOOP_MAX_MEMORY_SIMILARITY: ${REIDLOOP_MAX_MEMORY_SIMILARITY:-}
    REIDLOOP_UPLOAD_RETENTION_DAYS: ${REIDLOOP_UPLOAD_RETENTION_DAYS:-}
    REIDLOOP_EVALUATION_RETENTION_DAYS: ${REIDLOOP_EVALUATION_RETENTION_DAYS:-}
    REIDLOOP_KEEP_PHOTOGRAPHS: ${REIDLOOP_KEEP_PHOTOGRAPHS:-}
    REIDLOOP_AUDIT_RETENTION_DAYS: ${REIDLOOP_AUDIT_RETENTION_DAYS:-}
    REIDLOOP_MAX_UPLOAD_BYTES: ${REIDLOOP_MAX_UPLOAD_BYTES:-}
    REIDLOOP_EXACT_SEARCH_ITEMS: ${REIDLOOP_EXACT_SEARCH_ITEMS:-}
    REIDLOOP_TRANSFER_RETENTION_HOURS: ${REIDLOOP_TRANSFER_RETENTION_HOURS:-}
    REIDLOOP_REQUESTS_PER_MINUTE: ${REIDLOOP_REQUESTS_PER_MINUTE:-}
    REIDLOOP_WEBHOOK_HOSTS: ${REIDLOOP_WEBHOOK_HOSTS:-}
    REIDLOOP_WEBHOOK_SECONDS: ${REIDLOOP_WEBHOOK_SECONDS:-}
    REIDLOOP_LEASE_SECONDS: ${REIDLOOP_LEASE_SECONDS:-}
    REIDLOOP_MAX_ATTEMPTS: ${REIDLOOP_MAX_ATTEMPTS:-}
    REIDLOOP_CHECKPOINT_SECONDS: ${REIDLOOP_CHECKPOINT_SECONDS:-}
    REIDLOOP_SWEEP_SECONDS: ${REIDLOOP_SWEEP_SECONDS:-}
    REIDLOOP_ORPHAN_SECONDS: ${REIDLOOP_ORPHAN_SECONDS:-}
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

x-training-worker: &training-worker
  <<: *reidloop
  command: [worker, --queues, gpu]
  environment: &training-settings
    <<: *settings
    REIDLOOP_PRETRAINED_DIR: ${REIDLOOP_PRETRAINED_DIR:+/pretrained}
    REIDLOOP_REQUIRE_GPU: ${REIDLOOP_REQUIRE_GPU:-}
    HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-}
  volumes: &pretrained
    - pretrained:/cache
    - ${REIDLOOP_PRETRAINED_DIR:-pretrained}:/pretrained:ro  # a folder of the host, which begins with / or ./

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 24

services:
  api:
    <<: *reidloop
    command: [serve, --host, 0.0.0.0, --no-worker]
    environment:
      <<: *settings
      REIDLOOP_ADMIN_KEY: ${REIDLOOP_ADMIN_KEY:?run make .env}
      REIDLOOP_PRETRAINED_DIR: ${REIDLOOP_PRETRAINED_DIR:+/pretrained}  # for the detector
      HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-}
    volumes: *pretrained
    ports: ["${REIDLOOP_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]

  training-gpu:
    <<: *training-worker
    profiles: [gpu]
    environment:
      <<: *training-settings
      REIDLOOP_REQUIRE_GPU: ${REIDLOOP_REQUIRE_GPU:-true}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  training-cpu:
    <<: *training-worker
    profiles: [cpu]

  ingest:
    <<: *reidloop
    command: [worker, --queues, cpu]

  control:
    <<: *reidloop
    command: [worker, --queues, control]

  migrate:
    <<: *reidloop
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: reidloop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: [database:/var/lib/postgresql]
    healthcheck:
      <<: *health
      # Over TCP, because the server that initialises the database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, reidloop]

  redis:
    image: redis:8
    restart: unless-stopped
    # Nothing is saved: the sweeper sends lost messages again.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  s3:
    # A fork of MinIO, whose own images are reported withdrawn.
    image: ${S3_IMAGE:-pgsty/silo:RELEASE.2026-11-12T00-00-00Z}
    restart: unless-stopped
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: reidloop
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:?run make .env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [objects:/data]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/live"]

volumes:
  database:
  objects:
  pretrained:

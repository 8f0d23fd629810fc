# docker compose up                                   one container, on port 8000
# docker compose up gpu                               the same on an NVIDIA GPU, on port 8001
# docker compose --profile cluster up replica worker  two replicas on ports 8080 and 8081, two workers, PostgreSQL

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &settings # passed on where the shell or a .env file sets them; the volumes and ports fix the rest
    BERNOULLINET_API_KEY:
    BERNOULLINET_CHECKPOINT_SECONDS:
    BERNOULLINET_CLIENT_TIMEOUT:
    BERNOULLINET_CONCURRENT_JOBS:
    BERNOULLINET_CORS_ORIGINS:
    BERNOULLINET_DATABASE_URL:
    BERNOULLINET_DEFAULT_MODEL:
    BERNOULLINET_DEVICE: ${BERNOULLINET_DEVICE:-cpu}
    BERNOULLINET_KEEP_JOBS_DAYS:
    BERNOULLINET_KEYLESS_RATE:
    BERNOULLINET_LOCAL_PREDICT:
    BERNOULLINET_LOG_LEVEL:
    BERNOULLINET_MAX_CONNECTIONS:
    BERNOULLINET_MAX_PARAMETERS:
    BERNOULLINET_MAX_PREDICT_BYTES:
    BERNOULLINET_MAX_TRAIN_BYTES:
    BERNOULLINET_MAX_WAITING_JOBS:
    BERNOULLINET_MAX_WAITING_PREDICTIONS:
    BERNOULLINET_PREDICT_KEYS:
    BERNOULLINET_PUBLIC_MODELS:
    BERNOULLINET_PUBLIC_PREDICT:
    BERNOULLINET_ROOT_PATH:
    BERNOULLINET_THREADS:
    BERNOULLINET_TRAIN:
    BERNOULLINET_TRUSTED_PROXIES:
    BERNOULLINET_WORKER_TIMEOUT:
    BERNOULLINET_WORKERS:

services:
  bernoullinet:
    <<: *service
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models", /tmp]

  gpu:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      args:
        EXTRAS: ${CUDA:-cuda13}
        DEVICE: cuda
    environment:
      <<: *settings
      BERNOULLINET_DEVICE: ${BERNOULLINET_DEVICE:-cuda}
    ports: ["127.0.0.1:8001:8000"]
    volumes: ["gpu-models:/models", /tmp]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  replica: &member # it shares nothing with the others but the database
    <<: *service
    profiles: [cluster]
    command: [serve, --no-train]
    ports: ["127.0.0.1:8080-8081:8000"]
    environment:
      <<: *settings
      BERNOULLINET_MODELS: postgresql://bernoullinet@localhost/bernoullinet?host=/run/postgresql
    volumes: ["socket:/run/postgresql", /tmp]
    deploy: { replicas: 2 }
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *member
    command: [worker]
    ports: []
    healthcheck: { test: [CMD, bernoullinet, worker, --check], interval: 60s, timeout: 30s }

  postgres: # it has no network, and so needs no password: the others reach it through its socket
    profiles: [cluster]
    image: postgres:17
    restart: unless-stopped
    network_mode: none
    environment:
      POSTGRES_USER: bernoullinet
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes: ["database:/var/lib/postgresql/data", "socket:/run/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, bernoullinet]
      interval: 5s

volumes:
  models:
  gpu-models:
  database:
  socket:

# docs/guides/deploy.md gives the steps. The three secrets come from .env, and have no defaults.
name: stepwell

x-stepwell: &stepwell
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # Your own settings and your models' keys.
  env_file:
    - path: settings.env
      required: false
  environment:
    STEPWELL_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/guides/deploy.md}@redis:6379/0
    STEPWELL_MEMORY_URL: http://memory:7700
    STEPWELL_MEMORY_TOKEN: ${MEMORY_TOKEN:?see docs/guides/deploy.md}
    # The contents of files. On several machines, name a bucket here in place of the volume.
    STEPWELL_BLOB_URL: ${BLOB_URL:-file:///home/stepwell/blobs}
  volumes: ["blobs:/home/stepwell/blobs"]
  depends_on:
    redis: {condition: service_healthy}
    memory: {condition: service_healthy}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

# The image has no curl.
x-ready: &ready |
  import http.client, sys
  connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=4)
  connection.request("GET", "/readyz")
  sys.exit(connection.getresponse().status != 200)

services:
  redis:
    image: redis:8
    # What is acknowledged is on disk, and a full Redis refuses new runs rather than drop old ones.
    command:
      - redis-server
      - --port
      - "6379"
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/guides/deploy.md}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - ${REDIS_MAXMEMORY:-2gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/guides/deploy.md}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -e, -p, "6379", ping]
    stop_grace_period: 60s
    restart: unless-stopped

  qdrant:
    image: qdrant/qdrant:v1.21.0
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY:?see docs/guides/deploy.md}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage", "qdrant-snapshots:/qdrant/snapshots"]
    healthcheck:
      <<: *checks
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/6333"]
    stop_grace_period: 60s
    restart: unless-stopped

  memory:
    <<: *stepwell
    command: [memory, serve, --host, 0.0.0.0, --port, "7700"]
    environment:
      STEPWELL_MEMORY_TOKEN: ${MEMORY_TOKEN:?see docs/guides/deploy.md}
      STEPWELL_QDRANT_URL: http://qdrant:6333
      STEPWELL_QDRANT_API_KEY: ${QDRANT_API_KEY:?see docs/guides/deploy.md}
    depends_on:
      qdrant: {condition: service_healthy}
    volumes: ["models:/home/stepwell/.cache"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, *ready, "7700"]
      start_period: 300s  # The first start downloads the embedder.
    stop_grace_period: 15s

  server:
    <<: *stepwell
    command: [serve, --host, 0.0.0.0, --port, "8123"]
    # It speaks plain HTTP. Put a TLS proxy in front before other machines use it.
    ports: ["127.0.0.1:8123:8123"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, *ready, "8123"]
    stop_grace_period: 15s

  worker:
    <<: *stepwell
    # A process uses one core at most.
    command: [worker, --processes, "${WORKER_PROCESSES:-2}", --host, 0.0.0.0, --port, "8124"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, *ready, "8124"]
    # drain_seconds for the steps, and then a minute for effects in flight.
    stop_grace_period: 100s

  # For one command: docker compose run --rm cli doctor
  cli:
    <<: *stepwell
    profiles: [cli]
    restart: "no"

volumes:
  redis:
  qdrant:
  qdrant-snapshots:
  models:
  blobs:

# Needs POSTGRES_PASSWORD, REDIS_PASSWORD and STORAGE_PASSWORD, in the environment or in .env: see docs/deploy.md.
x-service: &service
  restart: unless-stopped
  logging:
    options: { max-size: 20m, max-file: "3" }

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 120s

x-role: &role
  <<: *service
  build: { context: ., dockerfile: infra/Dockerfile }
  user: slatewise
  init: true
  stop_grace_period: 30s
  environment:
    SLATEWISE_HOME: /data # in the container: it holds only caches
    SLATEWISE_HOST: 0.0.0.0
    SLATEWISE_PORT: 8080
    SLATEWISE_EVENTS_PORT: 8090
    SLATEWISE_CONSOLE_PORT: 8091
    SLATEWISE_ALLOWED_ORIGINS: ${ALLOWED_ORIGINS:-}
    SLATEWISE_TRUSTED_PROXIES: ${TRUSTED_PROXIES:-}
    SLATEWISE_METRICS_PORT: 9100
    SLATEWISE_KAFKA_BOOTSTRAP: kafka:19092
    SLATEWISE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    SLATEWISE_DATABASE_URL: postgresql://slatewise:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/slatewise
    SLATEWISE_STORAGE_URL: s3://slatewise
    SLATEWISE_STORAGE_ENDPOINT: http://storage:8333
    SLATEWISE_STORAGE_ACCESS_KEY: slatewise
    SLATEWISE_STORAGE_SECRET_KEY: ${STORAGE_PASSWORD:?set it in .env}
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
    postgres: { condition: service_healthy }
    storage: { condition: service_healthy }

services:
  stream:
    <<: *role
    command: [stream]
    deploy: { replicas: 2 }
    healthcheck: { <<: *check, test: [CMD, slatewise, status, --role, stream] }

  serve:
    <<: *role
    command: [serve]
    ports: ["${RANK_ADDRESS:-127.0.0.1}:${RANK_PORT:-8080}:8080"]
    healthcheck: { <<: *check, test: [CMD, slatewise, status, --role, serve] }

  schedule:
    <<: *role
    command: [schedule]
    healthcheck: { <<: *check, test: [CMD, slatewise, status, --role, schedule] }

  web:
    <<: *role
    command: [web]
    ports:
      - ${EVENTS_ADDRESS:-127.0.0.1}:${EVENTS_PORT:-8090}:8090
      - ${CONSOLE_ADDRESS:-127.0.0.1}:${CONSOLE_PORT:-8091}:8091
    healthcheck: { <<: *check, test: [CMD, slatewise, status, --role, web] }

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    user: appuser
    ports: ["${KAFKA_ADDRESS:-127.0.0.1}:${KAFKA_PORT:-9092}:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    command: # Kafka tells producers an address to come back to, and refuses to tell them 0.0.0.0
      - bash
      - -c
      - >-
        host='${KAFKA_HOST:-}'; : "$${host:=${KAFKA_ADDRESS:-127.0.0.1}}"; [[ $$host != 0.0.0.0 ]] || host=127.0.0.1;
        export KAFKA_ADVERTISED_LISTENERS="CLIENT://kafka:19092,OUTSIDE://$$host:${KAFKA_PORT:-9092}";
        exec /etc/kafka/docker/run
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: CLIENT://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CLIENT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # with no replica, only the disk stands behind an acknowledgement
    healthcheck: { <<: *check, test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"] }

  redis:
    <<: *service
    image: redis:7.4.6-alpine
    user: redis
    command:
      - redis-server
      - /etc/redis.conf
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
      - --maxmemory # without a limit, a full machine kills Redis instead of stopping the stream
      - ${REDIS_MEMORY:-4gb}
    volumes: [redis:/data, ./infra/redis.conf:/etc/redis.conf:ro]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck: { <<: *check, test: [CMD-SHELL, "redis-cli ping | grep -q PONG"] }

  postgres:
    <<: *service
    image: postgres:17.4-alpine
    user: postgres
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: slatewise
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck: { <<: *check, test: [CMD, pg_isready, --host, 127.0.0.1, --username, slatewise] }

  storage:
    <<: *service
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1 # its other parts have no sign-in, so only S3 listens on the network
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=256
      - -master.garbageThreshold=0.01 # frees the bytes of deleted objects soon
      - -volume.max=0
    volumes: [storage:/data]
    environment:
      AWS_ACCESS_KEY_ID: slatewise
      AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?set it in .env}
    healthcheck: # the first check also makes the bucket
      <<: *check
      test:
        - CMD-SHELL
        - >-
          curl -fs http://127.0.0.1:8333/healthz &&
          curl -fs --request PUT http://127.0.0.1:8888/buckets/slatewise/.keep

volumes:
  storage:
  kafka:
  redis:
  postgres:

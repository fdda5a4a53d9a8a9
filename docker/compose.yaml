# Two replicas on Postgres and an S3 store, behind nginx. See docs/operate/replicas.md.
name: loraloom

x-replica: &replica
  image: loraloom:cpu
  environment:
    LORALOOM_MODEL: ${LORALOOM_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    LORALOOM_ADMIN_KEY: ${LORALOOM_ADMIN_KEY:?choose an admin key}
    LORALOOM_DATABASE_URL: postgres://loraloom:${POSTGRES_PASSWORD:?choose a password}@postgres/loraloom
    LORALOOM_BLOB_URL: s3://loraloom/blobs
    LORALOOM_LOG_FORMAT: json
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: loraloom
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret}
    HF_TOKEN: ${HF_TOKEN:-}
  volumes:
    - models:/home/loraloom/.cache
  depends_on:
    postgres:
      condition: service_healthy
    bucket:
      condition: service_completed_successfully
  healthcheck:
    test: [CMD, curl, --fail, --silent, http://127.0.0.1:8080/ready]
    interval: 5s
    start_period: 30m
  # More than --shutdown-delay and --shutdown-timeout, with time to write usage.
  stop_grace_period: 35s
  restart: unless-stopped

services:
  replica-1:
    <<: *replica
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu

  # It uses the image that replica-1 built, and the model that replica-1 downloaded.
  replica-2:
    <<: *replica
    pull_policy: never
    depends_on:
      replica-1:
        condition: service_healthy

  proxy:
    image: nginx:1.28
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      replica-2:
        condition: service_healthy
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: loraloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - registry:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, loraloom]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

  bucket:
    image: rclone/rclone:1
    command: [mkdir, ":s3:loraloom"]
    environment:
      RCLONE_S3_PROVIDER: SeaweedFS
      RCLONE_S3_ENDPOINT: http://s3:8333
      RCLONE_S3_ACCESS_KEY_ID: loraloom
      RCLONE_S3_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret}
    depends_on:
      s3:
        condition: service_healthy

  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for a key, so the others stay on the container's loopback.
    command: [server, -s3, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0, -master.peers=none]
    environment:
      AWS_ACCESS_KEY_ID: loraloom
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret}
    volumes:
      - blobs:/data
    healthcheck:
      test: [CMD, wget, --quiet, --spider, http://127.0.0.1:8333/healthz]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

volumes:
  blobs:
  models:
  registry:

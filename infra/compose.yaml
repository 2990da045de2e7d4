# Shared services for a team. docs/services.md says how to start them.
# Every password must be given, and every port is published on loopback alone.
name: perdure

x-perdure: &perdure
  image: perdure
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped

x-credentials: &credentials
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
  AWS_ACCESS_KEY_ID: perdure
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it in infra/.env}
  AWS_ENDPOINT_URL: http://minio:9000

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 3s
      retries: 20

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    # A folder at the top is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/perdure && exec minio server /data]
    environment:
      MINIO_ROOT_USER: perdure
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?set it in infra/.env}
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_BROWSER: "off"
    volumes: ["minio:/data"]
    ports: ["127.0.0.1:9000:9000"]

  mlflow:
    <<: *perdure
    working_dir: /home/perdure/state
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg://perdure@postgres/mlflow
      - --default-artifact-root=s3://perdure/mlflow
      - --no-serve-artifacts
      - --host=0.0.0.0
      - --workers=1
    environment:
      <<: *credentials
      MLFLOW_AUTH_ADMIN_USERNAME: perdure
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?set it in infra/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in infra/.env}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["mlflow:/home/perdure/state"]
    ports: ["127.0.0.1:5000:5000"]
    depends_on: {postgres: {condition: service_healthy}}

  prefect:
    <<: *perdure
    command: [prefect, server, start, --host=0.0.0.0]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://perdure@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: perdure:${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/perdure/state/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}

  scheduler:
    <<: *perdure
    profiles: [scheduler]
    command: [perdure, schedule, --cron, "${CRON:-0 3 * * *}"]
    hostname: scheduler
    environment:
      <<: *credentials
      PREFECT_API_AUTH_STRING: perdure:${PREFECT_PASSWORD:?set it in infra/.env}
      PERDURE_WEBHOOK_URL: ${PERDURE_WEBHOOK_URL:-}
    volumes: ["workspace:/workspace"]
    shm_size: 2gb
    depends_on: [minio, postgres, prefect]

configs:
  databases:
    content: CREATE DATABASE mlflow; CREATE DATABASE prefect;

volumes: {postgres: {}, minio: {}, mlflow: {}, workspace: {}}

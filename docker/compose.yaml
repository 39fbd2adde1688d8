# A server, two worker processes, and a PostgreSQL whose table `orders` the view `totals` follows.
name: freshet

x-freshet: &freshet
  build: { context: .., dockerfile: docker/Dockerfile }
  restart: unless-stopped

x-worker: &worker
  <<: *freshet
  command: [worker, --listen, "0.0.0.0:7000"]
  init: true
  environment:
    FRESHET_CLUSTER_SECRET: ${FRESHET_CLUSTER_SECRET:?}
  # A worker has no HTTP. The server's /metrics has freshet_cluster_up.
  healthcheck: { disable: true }

services:
  server:
    <<: *freshet
    environment:
      FRESHET_PASSWORD: ${FRESHET_PASSWORD:?}
      # The name by which other services reach /v1/sql.
      FRESHET_HTTP_HOST: server
    ports: ["127.0.0.1:6875:6875", "127.0.0.1:6876:6876"]
    volumes: ["freshet:/var/lib/freshet"]
    stop_grace_period: 1m

  worker1: *worker
  worker2: *worker

  upstream:
    image: postgres:15
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: ${UPSTREAM_PASSWORD:?}
    ports: ["127.0.0.1:5433:5432"]
    volumes: ["upstream:/var/lib/postgresql/data", "./upstream.sql:/docker-entrypoint-initdb.d/upstream.sql:ro"]
    healthcheck: { test: [CMD, pg_isready, --host, 127.0.0.1], interval: 2s, retries: 30 }

  setup:
    image: postgres:15
    command: [psql, --host, server, --port, "6875", --username, freshet, --file, /setup.sql]
    environment:
      PGPASSWORD: ${FRESHET_PASSWORD:?}
      FRESHET_CLUSTER_SECRET: ${FRESHET_CLUSTER_SECRET:?}
      UPSTREAM_PASSWORD: ${UPSTREAM_PASSWORD:?}
    volumes: ["./setup.sql:/setup.sql:ro"]
    depends_on:
      server: { condition: service_healthy }
      upstream: { condition: service_healthy }

volumes:
  freshet:
  upstream:

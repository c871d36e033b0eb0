# `docker compose up` starts PostgreSQL and the server, whose log has the link that makes the first
# admin. docs/install.md has the settings and the profiles.

x-build-args: &build-args
  RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-slim-bookworm}
  DEBIAN_IMAGE: &debian ${DEBIAN_IMAGE:-debian:bookworm-slim}
  CARGO_PROFILE: ${CARGO_PROFILE:-release}

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}

x-postgres: &postgres
  <<: *confined
  image: ${POSTGRES_IMAGE:-postgres:18}
  user: postgres
  command: -c shared_buffers=256MB -c max_wal_size=2GB -c checkpoint_timeout=15min
    -c max_parallel_workers_per_gather=0
  shm_size: 256mb
  environment:
    POSTGRES_USER: gpuherd
    POSTGRES_PASSWORD_FILE: /secrets/database-password
    # The default moved in version 18, and before that it was in an unnamed volume.
    PGDATA: /var/lib/postgresql/gpuherd
  networks: [database]
  depends_on:
    password: {condition: service_completed_successfully}
  healthcheck:
    # Over TCP, since the temporary server of the first start answers on the socket.
    test: [CMD, pg_isready, --host, 127.0.0.1, --username, gpuherd]
    interval: 2s
    start_period: 5m
  stop_grace_period: 1m

x-server: &server
  <<: *confined
  build: {context: ., target: server, args: *build-args}
  read_only: true
  networks: [default, database]
  stop_grace_period: 30s

services:
  server:
    <<: *server
    environment:
      DATABASE_URL: postgres://gpuherd@postgres/gpuherd
      GPUHERD_DATABASE_PASSWORD_FILE: /secrets/database-password
      GPUHERD_PUBLIC_URL:
      GPUHERD_TLS_GENERATE: ${GPUHERD_TLS_GENERATE:-true}
    ports: ["${GPUHERD_PUBLISH:-8443}:8443"]
    volumes: ["server:/var/lib/gpuherd", "secrets:/secrets:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *postgres
    volumes: ["postgres:/var/lib/postgresql", "secrets:/secrets:ro"]

  # Makes the database's password at the first start.
  password:
    <<: *confined
    image: *debian
    command:
      - sh
      - -c
      - test -s database-password || { head -c 24 /dev/urandom | base64 >database-password && sync .; }
    working_dir: /secrets
    volumes: ["secrets:/secrets"]
    network_mode: none
    restart: "no"

  # With a database of its own, so that its settings never act on real data.
  demo:
    <<: *server
    profiles: [demo]
    command: demo
    environment:
      DATABASE_URL: postgres://gpuherd@demo-postgres/gpuherd
      GPUHERD_DATABASE_PASSWORD_FILE: /secrets/database-password
      # Not localhost, whose cookie is the server's.
      GPUHERD_PUBLIC_URL: https://127.0.0.1:${GPUHERD_DEMO_PORT:-8444}
      GPUHERD_TLS_GENERATE: "true"
    ports: ["127.0.0.1:${GPUHERD_DEMO_PORT:-8444}:8443"]
    volumes: ["demo:/var/lib/gpuherd", "secrets:/secrets:ro"]
    depends_on:
      demo-postgres: {condition: service_healthy}

  demo-postgres:
    <<: *postgres
    profiles: [demo]
    volumes: ["demo-postgres:/var/lib/postgresql", "secrets:/secrets:ro"]

  agent:
    <<: *confined
    profiles: [gpu]
    build: {context: ., target: agent, args: *build-args}
    environment:
      GPUHERD_SERVER: ${GPUHERD_PUBLIC_URL:-https://localhost:8443}
      GPUHERD_CA_FILE: /server/ca.pem
      GPUHERD_TOKEN:
      GPUHERD_TAGS: ${GPUHERD_TAGS:-cluster=main}
    # For the processes on the GPUs, and for the host's name and network cards, which identify it.
    pid: host
    network_mode: host
    # Only root can read containers' names and, with this capability, the kernel log.
    user: "0"
    cap_add: [SYSLOG]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    read_only: true
    volumes:
      - agent:/var/lib/gpuherd-agent
      - server:/server:ro
      - /etc/passwd:/etc/passwd:ro
      - ${DOCKER_DATA_ROOT:-/var/lib/docker}/containers:/var/lib/docker/containers:ro
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    depends_on:
      server: {condition: service_healthy}

networks:
  database: {internal: true}

volumes:
  agent:
  demo:
  demo-postgres:
  postgres:
  secrets:
  server:

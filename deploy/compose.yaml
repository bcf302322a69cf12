# Belay on one host, with its own PostgreSQL and its store in a volume. In this directory:
#
#   mkdir -m 700 secrets
#   for name in postgres authority recovery workspace console; do openssl rand -hex 24 > secrets/$name; done
#   chmod 644 secrets/*
#   docker compose up --build --detach
#   docker compose cp bootstrap:/var/lib/belay/platform.token .
#   docker compose cp bootstrap:/var/lib/belay/owner.token .     # to sign in at http://localhost:7405
#
# There is no TLS, so the ports are published on loopback only.
name: belay

x-belay: &belay
  image: belay:0.1.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *belay
  restart: unless-stopped
  # Recovery waits up to 20 s for its saves.
  stop_grace_period: 30s

x-settings: &settings
  BELAY_ALLOW_CLEARTEXT: "true"
  BELAY_TELEMETRY__LISTEN: 0.0.0.0:9464
  BELAY_TELEMETRY__FORMAT: json

# A service mounts one file of the volume that bootstrap writes.
x-key: &key
  type: volume
  source: keys
  read_only: true

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_DB: belay
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres
    secrets: [postgres]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that creates the database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  migrate:
    <<: *belay
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [migrate, --passwords-dir, /run/secrets]
    environment:
      BELAY_DATABASE__URL: postgres://postgres@postgres:5432/belay
      BELAY_DATABASE__PASSWORD_FILE: /run/secrets/postgres
    secrets: [postgres, authority, recovery, workspace]
    depends_on:
      postgres: { condition: service_healthy }

  bootstrap:
    <<: *belay
    command: [bootstrap, --company, "${COMPANY:-default}", --tokens-dir, /var/lib/belay]
    environment:
      BELAY_DATABASE__URL: postgres://belay_authority@postgres:5432/belay
      BELAY_DATABASE__PASSWORD_FILE: /run/secrets/authority
      BELAY_AUTHORITY__SECRET_FILE: /var/lib/belay/authority.secret
    secrets: [authority]
    volumes: ["keys:/var/lib/belay"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  authority:
    <<: *service
    command: [serve, authority]
    environment:
      <<: *settings
      BELAY_LISTEN: 0.0.0.0:7401
      BELAY_DATABASE__URL: postgres://belay_authority@postgres:5432/belay
      BELAY_DATABASE__PASSWORD_FILE: /run/secrets/authority
      BELAY_AUTHORITY__SECRET_FILE: /etc/belay/authority.secret
    secrets: [authority]
    volumes:
      - { <<: *key, target: /etc/belay/authority.secret, volume: { subpath: authority.secret, nocopy: true } }
    ports: ["127.0.0.1:7401:7401"]
    depends_on:
      bootstrap: { condition: service_completed_successfully }

  workspace:
    <<: *service
    command: [serve, workspace]
    environment:
      <<: *settings
      BELAY_LISTEN: 0.0.0.0:7403
      BELAY_DATABASE__URL: postgres://belay_workspace@postgres:5432/belay
      BELAY_DATABASE__PASSWORD_FILE: /run/secrets/workspace
      BELAY_TOKEN_FILE: /etc/belay/token
      BELAY_PEERS__AUTHORITY: http://authority:7401
      BELAY_WORKSPACE__DATA_DIR: /var/lib/belay
    secrets: [workspace]
    volumes:
      - { <<: *key, target: /etc/belay/token, volume: { subpath: workspace.token, nocopy: true } }
      - store:/var/lib/belay
    ports: ["127.0.0.1:7403:7403"]
    depends_on: [authority]

  recovery:
    <<: *service
    command: [serve, recovery]
    environment:
      <<: *settings
      BELAY_LISTEN: 0.0.0.0:7402
      BELAY_DATABASE__URL: postgres://belay_recovery@postgres:5432/belay
      BELAY_DATABASE__PASSWORD_FILE: /run/secrets/recovery
      BELAY_TOKEN_FILE: /etc/belay/token
      BELAY_PEERS__AUTHORITY: http://authority:7401
      BELAY_PEERS__WORKSPACE: http://workspace:7403
    secrets: [recovery]
    volumes:
      - { <<: *key, target: /etc/belay/token, volume: { subpath: recovery.token, nocopy: true } }
    ports: ["127.0.0.1:7402:7402"]
    depends_on: [authority, workspace]

  console:
    <<: *service
    command: [serve, console]
    environment:
      <<: *settings
      BELAY_LISTEN: 0.0.0.0:7405
      BELAY_CONSOLE__SECRET_FILE: /run/secrets/console
      BELAY_PEERS__AUTHORITY: http://authority:7401
      BELAY_PEERS__RECOVERY: http://recovery:7402
      BELAY_PEERS__WORKSPACE: http://workspace:7403
    secrets: [console]
    ports: ["127.0.0.1:7405:7405"]
    depends_on: [recovery]

secrets:
  postgres: { file: secrets/postgres }
  authority: { file: secrets/authority }
  recovery: { file: secrets/recovery }
  workspace: { file: secrets/workspace }
  console: { file: secrets/console }

volumes:
  database:
  keys:
  store:

# What compose.yaml and compose.cluster.yaml have in common.
services:
  rabbitmq:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4.2-management}
    # As root, an early health check would leave a cookie file that the server cannot read.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: guest
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -rabbit dead_letter_worker_publisher_confirm_timeout 10000
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-guest}
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, -q, check_port_listener, "5672"]
      interval: 10s
      timeout: 20s
      start_period: 2m
    restart: unless-stopped
    stop_grace_period: 1m

  tds:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BUILD_IMAGE: ${BUILD_IMAGE:-rust:1.95-bookworm}
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:bookworm-slim}
    environment:
      TDS_CONFIG: /etc/tds/tds.toml
    volumes:
      # The directory, because a mounted file does not follow an editor that replaces it.
      - ./config:/etc/tds:ro
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    # Time to drain, so that a restart repeats no task.
    stop_grace_period: 1m

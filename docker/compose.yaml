# The demo: a server and ten clients, over mutual TLS. The even sites use gRPC, and the odd ones the
# HTTPS door. The dashboard is at http://localhost:7879.
#
#   docker compose -f docker/compose.yaml up
#   docker compose -f docker/compose.yaml --profile prometheus up

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *confined
  image: ${EXAMPLE_IMAGE:-fedpress-example}
  init: true
  restart: on-failure
  # A real site would get its own file only.
  volumes: ["credentials:/credentials:ro"]
  working_dir: /credentials
  depends_on:
    server: { condition: service_started }

services:
  set-up:
    <<: *confined
    image: ${EXAMPLE_IMAGE:-fedpress-example}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: example
      args: [BASE]
    entrypoint: set-up-demo
    volumes: ["job:/job", "credentials:/credentials"]

  server:
    <<: *confined
    image: ${SERVER_IMAGE:-fedpress}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: server
      args: [BASE]
    restart: unless-stopped
    environment:
      FEDPRESS_JOB__ROUNDS: ${ROUNDS:-50}
      FEDPRESS_SERVER__HTTPS: 0.0.0.0:8443
      FEDPRESS_HTTPS__URL: https://server:8443
    volumes: ["job:/job:ro", "state:/state"]
    ports: ["127.0.0.1:${DASHBOARD_PORT-7879}:7879"]
    depends_on:
      set-up: { condition: service_completed_successfully }

  # Credentials, shard, shards, seed.
  site-0: { <<: *client, command: site-0.toml 0 10 1 }
  site-1: { <<: *client, command: site-1.toml 1 10 1 }
  site-2: { <<: *client, command: site-2.toml 2 10 1 }
  site-3: { <<: *client, command: site-3.toml 3 10 1 }
  site-4: { <<: *client, command: site-4.toml 4 10 1 }
  site-5: { <<: *client, command: site-5.toml 5 10 1 }
  site-6: { <<: *client, command: site-6.toml 6 10 1 }
  site-7: { <<: *client, command: site-7.toml 7 10 1 }
  site-8: { <<: *client, command: site-8.toml 8 10 1 }
  site-9: { <<: *client, command: site-9.toml 9 10 1 }

  prometheus:
    profiles: [prometheus]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus}
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT-9090}:9090"]

volumes:
  job:
  credentials:
  state:

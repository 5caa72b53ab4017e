# The demo in the shape of the Helm chart: two roots that elect a leader through etcd, and two
# relays. The leader's dashboard is at http://localhost:7879 or http://localhost:7880.
#
#   docker compose -f docker/compose.yaml build
#   docker compose -f docker/cluster.yaml -p fedpress-cluster up

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *confined
  image: ${SERVER_IMAGE:-fedpress}
  restart: unless-stopped
  depends_on:
    set-up: { condition: service_completed_successfully }

x-root: &root
  <<: *server
  environment:
    FEDPRESS_CLUSTER__ETCD: etcd:2379
    FEDPRESS_JOB__ROUNDS: ${ROUNDS:-50}
  volumes: ["job:/job:ro", "state:/state"]

# Its state is in the image's own volume, which nothing depends on.
x-relay: &relay
  <<: *server
  command: relay relay.toml
  volumes: ["job:/job:ro"]

x-client: &client
  <<: *confined
  image: ${EXAMPLE_IMAGE:-fedpress-example}
  init: true
  restart: on-failure
  volumes: ["credentials:/credentials:ro"]
  working_dir: /credentials
  depends_on:
    set-up: { condition: service_completed_successfully }

services:
  set-up:
    <<: *confined
    image: ${EXAMPLE_IMAGE:-fedpress-example}
    entrypoint: set-up-demo cluster
    volumes: ["job:/job", "credentials:/credentials"]

  # One member, and no TLS, on a network of the demo's own. A real job has three, with TLS.
  etcd:
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.17}
    restart: unless-stopped
    command: >-
      etcd --data-dir /data --auto-compaction-retention 1
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    volumes: ["etcd:/data"]

  root-a: { <<: *root, ports: ["127.0.0.1:${DASHBOARD_A_PORT-7879}:7879"] }
  root-b: { <<: *root, ports: ["127.0.0.1:${DASHBOARD_B_PORT-7880}:7879"] }
  relay-a: *relay
  relay-b: *relay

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

volumes:
  job:
  credentials:
  state:
  etcd:

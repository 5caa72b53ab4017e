# docs/guides/cluster.md says how to install this.

image:
  # Required: where you have pushed the image of docker/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: the text of job.toml, as with --set-file job=job.toml.
job: ""

# Required: any volume that has the model. It is mounted at /job/model, so the job file says
# model = "model/NAME.safetensors".
modelVolume: {}

# A secret with ca.crt, server.crt and server.key, and revoked.toml once there is one. Leave ca.key
# out of it.
tlsSecret: fedpress-tls

root:
  # More than one need etcd, and storage that all of them can write.
  replicas: 1
  storage:
    existingClaim: ""
    className: ""
    size: 20Gi
  service:
    type: ClusterIP
  # These also set server.threads and limits.connections, unless the job file does. There is a
  # thread for each CPU of the limit, or else of the request, and 2Gi hold about 10,000 connections.
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 2Gi }

etcd:
  # As in ["etcd-0.etcd:2379", "etcd-1.etcd:2379", "etcd-2.etcd:2379"].
  endpoints: []
  # A secret with ca.crt, tls.crt and tls.key; without it, no TLS.
  tlsSecret: ""

relay:
  replicas: 0
  # A secret with relay.toml, from `fedpress enroll --relay`. All replicas share it.
  credentialsSecret: fedpress-relay
  # For one round's updates and copies of the model.
  diskLimit: 20Gi
  service:
    type: LoadBalancer
  # As for the root, except that a relay's threads always come from here.
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 2Gi }

# The HTTPS door, on the root and on every relay. A client's requests must all reach one server, so
# each has a service and a host of its own. Relays also take the job's [https], except its url.
https:
  enabled: false
  # Required with the door: the name by which clients dial the root.
  host: ""
  # One for each of relay.replicas; by default relay-0.HOST, relay-1.HOST and so on.
  relayHosts: []
  # Without this, the doors end TLS themselves on port 8443, in services of the types above.
  ingress:
    enabled: false
    className: ""
    # A secret of the type kubernetes.io/tls for all the hosts; without it, the controller's own.
    tlsSecret: ""
    annotations: {}

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

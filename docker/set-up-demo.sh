#!/bin/sh
# Writes the demo's job into /job, and its clients' files into /credentials. A second run leaves
# both as they are, so that the job resumes. With the argument `cluster`, it is for cluster.yaml.
set -eu
[ ! -e /credentials/ready ] || exit 0

cd /job
rm -rf job.toml relay.toml tls /credentials/*.toml
fashion_model new fashion-mnist.safetensors 1
fedpress init . --model fashion-mnist.safetensors --host server --host root-a --host root-b >/dev/null
cat >job.toml <<'EOF'
[server]
address = "server:7878"

[tls]
admins = ["admin"]

[job]
model = "fashion-mnist.safetensors"
rounds = 50
clients_per_round = 10

[job.config]
learning_rate = 0.05

[evaluation]
every = 1
clients = 1
timeout = "20s"
lossless = false

[compression]
budget_bits = 0.12
EOF
even=server:7878
odd=https://server:8443
if [ "${1:-}" = cluster ]; then
  sed -i 's/^address = .*/address = ["root-a:7878", "root-b:7878"]/; /^admins/a relays = ["relay"]' job.toml
  fedpress enroll job.toml relay --relay relay-a --relay relay-b -o relay.toml
  even=relay-a:7878,relay-b:7878
  odd=$even
fi
seq -f 'site-%g' 0 2 9 | fedpress enroll job.toml --names /dev/stdin -o /credentials --server "$even"
seq -f 'site-%g' 1 2 9 | fedpress enroll job.toml --names /dev/stdin -o /credentials --server "$odd"
touch /credentials/ready

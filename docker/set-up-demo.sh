#!/bin/sh
# Writes the demo's job into /job, and its clients' files into /credentials. A second run leaves
# both as they are, so that the job resumes.
set -eu
[ ! -e /credentials/ready ] || exit 0

cd /job
rm -rf job.toml tls /credentials/*.toml
fashion_model new fashion-mnist.safetensors 1
fedpress init . --model fashion-mnist.safetensors --host server >/dev/null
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

[compression]
upload = ["entropy:bits=0.3", "quant", "none"]
patch = "entropy:bits=0.3"
EOF
seq -f 'site-%g' 0 9 | fedpress enroll job.toml --names /dev/stdin -o /credentials
touch /credentials/ready

#!/usr/bin/env bash
# One server and ten clients train a classifier on this machine, over gRPC with mutual TLS. With
# --https, every other client uses the HTTPS door.
#
# usage: demo.sh BUILD_DIR [--https] [--uncompressed] [--rounds N]
set -euo pipefail

build=$(realpath "$1")
shift
readonly clients=10 seed=1
rounds=50
door=
compression='budget_bits = 0.12'
while (($# > 0)); do
  case $1 in
    --https) door=127.0.0.1:0 ;;
    --uncompressed) compression=$'download = ["none"]\nupload = ["none"]' ;;
    --rounds) rounds=${2:?--rounds needs a number} && shift ;;
    *) echo "usage: ./run demo [--https] [--uncompressed] [--rounds N]" >&2 && exit 2 ;;
  esac
  shift
done

PATH=$build:$PATH
rm -rf "$build/demo"
mkdir "$build/demo"
cd "$build/demo"

stop_everything() {
  local -a running
  mapfile -t running < <(jobs -pr)
  ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
  wait
}
trap stop_everything EXIT
trap 'exit 130' INT TERM HUP

# Waits until the server logs a line that matches $1, and prints it.
children=()
await_log() {
  local pid
  until grep -m1 -o -- "$1" server.log; do
    for pid in "${children[@]}"; do
      if ! kill -0 "$pid" 2>/dev/null && ! grep -q -- "$1" server.log; then
        echo "A process ended early. The logs, in $PWD:" >&2
        tail -n 3 ./*.log >&2
        return 1
      fi
    done
    sleep 0.1
  done
}

fashion_model new first.safetensors "$seed"
fedpress init . --model first.safetensors >/dev/null
cat >job.toml <<EOF
[server]
listen = "127.0.0.1:0"  # any free port
https = "$door"
monitor = ""

[job]
model = "first.safetensors"
rounds = $rounds
clients_per_round = $clients

[job.config]
learning_rate = 0.05

[compression]
$compression
EOF

touch server.log
fedpress serve job.toml --exit-when-done 2>server.log &
children+=($!)
address=$(await_log 'listening on [^ ]*')
address=${address##* }
echo "The server listens on $address, with mutual TLS."
servers=("$address")
if [[ -n $door ]]; then
  url=$(await_log 'the HTTPS door is at [^ ]*')
  servers+=("${url##* }")
  echo "Half of the clients use its HTTPS door, at ${servers[1]}."
fi

for ((shard = 0; shard < clients; ++shard)); do
  name=site-$shard
  server=${servers[shard % ${#servers[@]}]}
  fedpress enroll job.toml "$name" -o "$name.toml" --server "$server" >/dev/null
  codecs=()
  ((shard < clients - 1)) || codecs=(none)
  fashion_client "$name.toml" "$shard" "$clients" "$seed" first.safetensors "${codecs[@]}" \
    2>"$name.log" &
  children+=($!)
done
echo "$clients clients ship with the first model, and train on their shards of Fashion-MNIST."
echo "$name offers only the codec \"none\"."

for ((round = 1; round <= rounds; ++round)); do
  line=$(await_log "round $round/$rounds: .*")
  fedpress export job.toml --round "$round" -o trained.safetensors >/dev/null
  accuracy=$(fashion_model accuracy trained.safetensors)
  echo "$line; test accuracy $accuracy%"
done
for pid in "${children[@]}"; do wait "$pid"; done

echo
echo "Test accuracy: $accuracy% after $rounds rounds, in $SECONDS s."
fedpress status job.toml | sed -n 's/^traffic/Traffic/p'
fedpress status job.toml --json | awk -v clients="$clients" '
  /"bytes_(up|down)"/ { moved += $2 }
  /"uncompressed_bytes_(up|down)"/ { plain += $2 }
  END {
    others = moved - plain / clients
    if (moved < plain) printf "Without the client that has no codec: %.1f MB, %.0f times less.\n",
      others / 1e6, plain * (clients - 1) / clients / others
  }'
echo "The model is $PWD/trained.safetensors."

// The federated client of one tab.

import { Client } from "./fedpress/index.js";
import { accuracyOf, readShard, trainBatches } from "./network.js";

const job = JSON.parse(self.name);
const say = (status) => postMessage({ status });

// Whether this worker has got the shard's lock, which it then holds for as long as it lives.
const lock = (shard, options) =>
  new Promise((resolve) => {
    const hold = (granted) => {
      resolve(granted !== null);
      return granted && new Promise(() => {});
    };
    navigator.locks.request(`shard-${shard}`, options, hold).catch(() => resolve(false));
  });

// The one that this tab had before a reload, once its old worker has gone; or the first free one.
async function takeShard() {
  if (job.shard && (await lock(job.shard, { signal: AbortSignal.timeout(5000) }))) return job.shard;
  for (let shard = 1; shard <= job.shards; shard++) {
    if (await lock(shard, { ifAvailable: true })) return shard;
  }
  throw new Error(`all ${job.shards} shards are taken by other tabs`);
}

async function train(task, weights, data) {
  const losses = [];
  for (const loss of trainBatches(weights, data, task.config.learning_rate)) {
    losses.push(loss);
    await new Promise((resolve) => setTimeout(resolve)); // Lets the SDK hear from the server.
    if (task.cancelled) break;
  }
  return losses.reduce((sum, loss) => sum + loss) / losses.length;
}

async function run() {
  const shard = await takeShard();
  const name = `tab-${shard}`;
  postMessage({ shard });
  const [data, testData] = await Promise.all([
    readShard(`train-${shard - 1}`),
    readShard("t10k-0"),
  ]);

  const moved = { download: 0, upload: 0 };
  const client = await Client.create({
    server: job.server,
    name,
    insecure: true,
    stateDir: name,
    onLog: (_level, message) => say(message),
    onProgress: ({ direction, bytesDone }) => {
      moved[direction] = bytesDone;
    },
  });
  say("Waiting for a round…");
  for await (const task of client) {
    const { round, rounds } = task;
    Object.assign(moved, { download: 0, upload: 0 });
    say(`${task.resumed ? "Going on with" : "Training in"} round ${round}…`);
    const weights = await task.fetch();
    const accuracy = 100 * accuracyOf(weights, testData);
    const loss = await train(task, weights, data);
    const receipt = await task.submit(weights, { examples: data.labels.length, metrics: { loss } });
    postMessage({
      result: { round, rounds, accuracy, loss, bytes: moved.download + moved.upload },
    });
    say(receipt.accepted ? "Waiting for the next round…" : `Round ${round}: ${receipt.reason}`);
  }
  await client.close();
  say("The job is finished.");
}

run().catch((error) => say(`This tab has stopped: ${error.message}`));

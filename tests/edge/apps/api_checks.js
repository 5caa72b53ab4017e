// usage: node --expose-gc api_checks.js CHECK, in the folder of test_apis.py's job.

import assert from "node:assert/strict";
import { sign } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "fedpress";

const join = (name, options) =>
  Client.create({ credentials: readFileSync(`${name}.toml`, "utf8"), ...options });
const fails = (call, code, message) =>
  assert.rejects(call, { name: "FedpressError", code, message });

const checks = {
  async checkThePublishedModelIsFetchedAndPatched() {
    const client = await join("a", { stateDir: "state-a" });
    const first = await client.findModel();
    assert.deepEqual([first.round, first.tensors[3].sameAs], [0, "w"]);
    assert.deepEqual((await first.fetch()).half, Float32Array.of(1.5, -2));
    for await (const task of client) {
      const weights = await task.fetch();
      weights.w[5] = task.round * 10;
      await task.submit(weights, { examples: 1 });
    }
    const last = await client.fetchModel({ timeoutMs: 60_000 });
    assert.deepEqual([last.tied[5], "mine" in last], [30, false]);
    assert.notEqual((await client.findModel()).version, first.version);
    assert.deepEqual([(await first.fetch()).w[5], first.round], [30, 3]);
    await client.close();
    await fails(first.fetch(), "failed_precondition", /closed/);
  },

  async checkATaskDescribesItselfAndTakesAnUpdate() {
    const progress = [];
    const client = await join("a", { onProgress: (step) => progress.push(step.direction) });
    const { task } = await client.checkIn();
    assert.deepEqual([task.kind, task.round, task.rounds, task.resumed], ["train", 1, 3, false]);
    const config = { rate: 0.5, epochs: 3, greeting: "grüß 😀", on: true, sizes: [1, 2] };
    assert.deepEqual(task.config, config);
    const w = {
      name: "w",
      dtype: "F32",
      shape: [2, 3],
      bytes: 24,
      role: "trainable",
      sameAs: null,
    };
    assert.deepEqual(task.tensors.at(-1), w);
    assert.equal(client.heldVersion, null);
    const weights = await task.fetch();
    assert.deepEqual(weights, {
      count: BigInt64Array.of(7n),
      half: Float32Array.of(1.5, -2),
      tied: Float32Array.of(0, 1, 2, 3, 4, 5),
      w: Float32Array.of(0, 1, 2, 3, 4, 5),
    });
    assert.equal(weights.tied, weights.w);
    assert.equal(client.heldVersion, task.version);
    assert.ok(task.timeLeftMs > 0 && !task.cancelled);
    weights.half[0] = 4;
    assert.ok((await task.submit(weights, { examples: 1 })).accepted);
    assert.deepEqual(progress, ["download", "upload"]);

    const own = { ...weights, half: new Float64Array(4).subarray(1, 3) };
    await (await client.nextTask()).fetchInto(own);
    assert.deepEqual([...new Float64Array(own.half.buffer)], [0, 4, -2, 0]);
    await fails(task.fetch(), "failed_precondition", /round 1 has ended/);
    await client.close();
  },

  async checkBadInputLeavesTheTaskOpen() {
    const client = await join("a");
    const task = await client.nextTask();
    const weights = await task.fetch();
    const refused = (changes, report, message) =>
      fails(task.submit({ ...weights, ...changes }, report), "invalid_argument", message);
    const one = { examples: 1 };
    await refused({ w: [0, 1, 2, 3, 4, 5] }, one, /"w": expected a Float32Array of 6 values/);
    await refused({ w: new Float32Array(5) }, one, /got a Float32Array of 5/);
    await refused({ w: new Float32Array(6).fill(NaN) }, one, /"w"/);
    await refused({ W: weights.w }, one, /"W"/);
    await refused({}, { examples: 1.5 }, /examples: expected a whole number/);
    await refused({}, { examples: 1, metrics: { "": 1 } }, /metric/);
    assert.ok((await task.submit(weights, { examples: 1, metrics: { loss: 2 } })).accepted);
    await client.close();
  },

  async checkBadOptionsAreNamed() {
    await fails(join("a", { minCohorts: 5 }), "invalid_argument", /unknown option "minCohorts"/);
    await fails(join("a", { minCohort: NaN }), "invalid_argument", /minCohort/);
    await fails(join("a", { kinds: "train" }), "invalid_argument", /kinds: expected array/);
    await fails(join("a", { codecs: ["gzip"] }), "invalid_argument", /gzip/);
    await fails(Client.create({ credentials: "server = " }), "invalid_argument", /credentials/);
    const grpc = { server: "127.0.0.1:1", name: "a", insecure: true };
    await fails(Client.create(grpc), "invalid_argument", /needs a URL/);
    const client = await join("a", { requireSecureAggregation: true });
    await fails(client.nextTask(), "failed_precondition", /secure aggregation/);
    await client.close();
  },

  async checkAWaitEndsByItsTimeoutItsSignalOrClose() {
    const [first, second] = [await join("a"), await join("b")];
    const task = await first.nextTask();
    assert.ok((await second.checkIn()).comeBackAfterMs > 0);
    await fails(second.nextTask({ timeoutMs: 300 }), "deadline_exceeded", /300 ms/);
    await fails(second.nextTask({ signal: AbortSignal.timeout(100) }), "cancelled", /./);
    const waiting = fails(second.nextTask(), "cancelled", /./);
    await fails(second.nextTask(), "failed_precondition", /another call/);
    await second.close();
    await waiting;
    await fails(second.nextTask(), "failed_precondition", /closed/);
    await task.giveBack();
    assert.ok(task.cancelled);
    await first.close();
  },

  async checkACancelledDownloadLetsGoOfASilentLink() {
    const silent = createServer().listen(0, "127.0.0.1");
    await once(silent, "listening");
    const detour = (url, init) =>
      fetch(init.method === "GET" ? `http://127.0.0.1:${silent.address().port}` : url, init);
    const client = await join("a", { fetch: detour });
    const task = await client.nextTask();
    for (const hasHead of [false, true]) {
      const stop = new AbortController();
      const fetching = fails(task.fetch({ signal: stop.signal }), "cancelled", /./);
      const [, response] = await once(silent, "request");
      const closed = once(response, "close", { signal: AbortSignal.timeout(30_000) });
      if (hasHead) response.flushHeaders();
      await sleep(200);
      globalThis.gc();
      stop.abort();
      await Promise.all([fetching, closed]);
    }
    await client.close();
    silent.close().closeAllConnections();
  },

  async checkAnUpdateWaitsInTheFolderWhileTheNetworkIsDown() {
    let isDown = false;
    const flaky = (url, init) => (isDown ? Promise.reject(new Error("offline")) : fetch(url, init));
    let client = await join("a", { stateDir: "device", fetch: flaky, giveUpAfterMs: 100 });
    const task = await client.nextTask();
    const weights = await task.fetch();
    weights.w[0] = 9;
    isDown = true;
    await fails(task.submit(weights, { examples: 1 }), "unavailable", /offline/);
    await client.close();

    client = await join("a", { stateDir: "device" });
    assert.equal(client.pending.round, 1);
    assert.equal((await (await client.nextTask()).fetch()).w[0], 9);
    assert.equal(client.pending, null);
    await client.close();
  },

  async checkAShippedFirstModelShortensTheDownload() {
    const firstModel = () => readFileSync("model.safetensors");
    const [plain, shipped] = [await join("a"), await join("b", { firstModel })];
    const first = await plain.nextTask();
    const weights = await first.fetch();
    await first.giveBack();
    const task = await shipped.nextTask();
    assert.ok(task.downloadBytes < first.downloadBytes / 10);
    assert.deepEqual((await task.fetch()).base, weights.base);
    await Promise.all([plain.close(), shipped.close()]);
  },

  async checkAKeystoreSignsIn() {
    for (const name of ["ec", "rs"]) {
      const key = { key: readFileSync(`${name}.der`), format: "der", type: "pkcs8" };
      const client = await join(name, { sign: async (message) => sign("sha256", message, key) });
      await (await client.nextTask()).giveBack();
      await client.close();
    }
    const ecdsa = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
    const key = await crypto.subtle.importKey("pkcs8", readFileSync("ec.der"), ecdsa, false, [
      "sign",
    ]);
    for (let tries = 0; tries < 8; tries++) {
      // Half of the numbers need a zero byte in front.
      const client = await join("ec", {
        sign: (message) => crypto.subtle.sign(ecdsa, key, message),
      });
      await (await client.nextTask()).giveBack();
      await client.close();
    }
    const client = await join("ec", { sign: () => Promise.reject(new Error("locked")) });
    await fails(client.nextTask(), "unauthenticated", /signing callback/);
    await client.close();
  },
};

await checks[process.argv[2]]();
console.log("passed");

// probe.c in JavaScript, for Node and for a page.

export async function probe(Client, { credentials, stateDir, step, roundToDieIn, print, die }) {
  const onLog = (level, message) => level === "warning" && print(`warning: ${message}`);
  const client = await Client.create({ credentials, stateDir, onLog });
  for await (const task of client) {
    const weights = await task.fetch();
    let hash = 2166136261;
    for (const { name, role } of task.tensors) {
      const values = weights[name];
      for (const byte of new Uint8Array(values.buffer)) hash = Math.imul(hash ^ byte, 16777619);
      for (let i = 0; role === "trainable" && i < values.length; i++) {
        values[i] += (step * ((i % 13) - 6)) / 1024;
      }
    }
    print(`task ${task.round} ${Number(task.resumed)} ${task.downloadBytes} ${hash >>> 0}`);
    if (task.round === roundToDieIn) await die();
    const receipt = await task.submit(weights, { examples: 1 });
    if (!receipt.accepted) throw new Error(receipt.reason);
  }
  await client.close();
}

// Fits y = slope * x + offset to this device's points. The model is one F32[2] tensor, "line".

import { readFileSync } from "node:fs";
import { Client } from "fedpress";

const client = await Client.create({ credentials: readFileSync(process.argv[2], "utf8") });
for await (const task of client) {
  const rate = task.config.learning_rate;
  const { line } = await task.fetch();
  for (const x of [-1, 0, 1]) {
    const error = line[0] * x + line[1] - (2 * x + 1);
    line[0] -= rate * error * x;
    line[1] -= rate * error;
  }
  const receipt = await task.submit({ line }, { examples: 3 });
  if (!receipt.accepted) console.log(receipt.reason);
}
await client.close();

// Enrols by an ID token, with a key that the SDK never sees, and prints its public half.

import { readFileSync } from "node:fs";
import { Client } from "fedpress";

const [file, stateDir, token] = process.argv.slice(2);
const ecdsa = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const keys = await crypto.subtle.generateKey(ecdsa, false, ["sign"]);
const client = await Client.create({
  credentials: readFileSync(file, "utf8"),
  stateDir,
  idToken: async () => token,
  sign: (message) => crypto.subtle.sign(ecdsa, keys.privateKey, message),
});
await client.nextTask();
await client.close();
console.log(Buffer.from(await crypto.subtle.exportKey("spki", keys.publicKey)).toString("base64"));

import { readFileSync } from "node:fs";
import { Client } from "fedpress";
import { probe } from "./probe.js";

const [file, stateDir, step, roundToDieIn] = process.argv.slice(2);
await probe(Client, {
  credentials: readFileSync(file, "utf8"),
  stateDir,
  step: Number(step),
  roundToDieIn: Number(roundToDieIn),
  print: console.log,
  die: () => process.exit(3),
});

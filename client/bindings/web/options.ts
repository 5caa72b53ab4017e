import { FedpressError, milliseconds, wholeNumber } from "./errors.js";
import { FIRST_MODEL_PATH, type LoadFile } from "./files.js";
import type { Fetch } from "./http.js";
import type { Instance } from "./instance.js";
import type { Pointer } from "./native.js";
import type { Scratch } from "./scratch.js";
import { toDer } from "./signatures.js";
import type { TaskKind } from "./task.js";

export interface Progress {
  direction: "download" | "upload";
  bytesDone: number;
  bytesTotal: number;
}

export type ClientOptions = (
  | {
      /** The text of a file that `fedpress enroll --https` made. */
      credentials: string;
    }
  | {
      /** The URL of a server that runs with `insecure = true`. */
      server: string;
      name: string;
      insecure: true;
    }
) & {
  /**
   * The job to work for, or "*" for any that the client fits. By default it is the job that the
   * server was started with.
   */
  job?: string;
  /**
   * Keeps the model, the residual, the open task and a half-sent update from one run to the next:
   * under Node a folder, and in a browser the name of a store of the origin. It is for one client at
   * a time.
   */
  stateDir?: string;
  /**
   * Gives the bytes of a safetensors file that the app has shipped with, when they are needed. Where
   * it proves to be the job's first model, frozen tensors are not fetched and, under a budget, only
   * changes are.
   */
  firstModel?: LoadFile;
  /** By default, only "train". */
  kinds?: readonly TaskKind[];
  /** The names of the codecs to offer; by default all. */
  codecs?: readonly string[];
  /** What the client says of itself, for the job's selection. */
  attributes?: Record<string, string>;
  /** How long a call keeps trying while the server cannot be reached; by default for ever. */
  giveUpAfterMs?: number;
  /** The most updates that the client ever sends, as counted in `stateDir`. */
  maxRounds?: number;
  /** A job that offers less than these three is refused before anything is downloaded. */
  requireSecureAggregation?: boolean;
  minCohort?: number;
  minNoiseMultiplier?: number;
  minDistributedNoise?: number;
  requireSummedReports?: boolean;
  /** Signs in place of a key in the credentials: ECDSA or RSA PKCS #1 v1.5, over SHA-256. */
  sign?: (message: Uint8Array<ArrayBuffer>) => Promise<ArrayBuffer | Uint8Array>;
  /** Gives a fresh OpenID Connect ID token from the app's sign-in, whenever the client must enrol. */
  idToken?: () => Promise<string> | string;
  /** In place of the global one. */
  fetch?: Fetch;
  onLog?: (level: "info" | "warning", message: string) => void;
  onProgress?: (progress: Progress) => void;
};

const KINDS: readonly TaskKind[] = ["train", "evaluate"];
const TYPES: Record<string, string> = {
  credentials: "string",
  server: "string",
  name: "string",
  insecure: "boolean",
  job: "string",
  stateDir: "string",
  firstModel: "function",
  kinds: "array",
  codecs: "array",
  attributes: "object",
  giveUpAfterMs: "number",
  maxRounds: "number",
  requireSecureAggregation: "boolean",
  minCohort: "number",
  minNoiseMultiplier: "number",
  minDistributedNoise: "number",
  requireSummedReports: "boolean",
  sign: "function",
  idToken: "function",
  fetch: "function",
  onLog: "function",
  onProgress: "function",
};

// A misspelt demand for privacy must not pass in silence.
function refuseUnknown(what: string, words: readonly string[], known: readonly string[]): void {
  const unknown = words.find((word) => !known.includes(word));
  if (unknown === undefined) return;
  throw new FedpressError(
    "invalid_argument",
    `unknown ${what} ${JSON.stringify(unknown)}; expected one of ${known.join(", ")}`,
  );
}

/** @internal */
export function checkTypes(options: ClientOptions): void {
  refuseUnknown("option", Object.keys(options), Object.keys(TYPES));
  for (const [name, value] of Object.entries(options)) {
    const type = Array.isArray(value) ? "array" : value === null ? "null" : typeof value;
    if (type === TYPES[name] || value === undefined) continue;
    throw new FedpressError("invalid_argument", `${name}: expected ${TYPES[name]}, got ${type}`);
  }
}

/**
 * Makes the C options, which the caller frees.
 * @internal
 */
export function nativeOptions(
  instance: Instance,
  scratch: Scratch,
  options: ClientOptions,
  statePath: string,
): Pointer {
  const { native } = instance;
  const check = (code: number) => instance.check(code);
  const slot = scratch.slot();
  if ("credentials" in options && !("server" in options)) {
    check(native._fedpress_options_from_text(scratch.text(options.credentials), slot));
  } else if (!("credentials" in options) && options.insecure === true) {
    check(
      native._fedpress_options_insecure(
        scratch.text(options.server),
        scratch.text(options.name),
        slot,
      ),
    );
  } else {
    throw new FedpressError(
      "invalid_argument",
      "expected credentials, or else server, name and insecure: true",
    );
  }
  const made = scratch.uint32(slot);
  const {
    kinds = ["train"],
    codecs = [],
    attributes = {},
    maxRounds,
    minCohort,
    minNoiseMultiplier,
  } = options;

  check(native._fedpress_options_set_state_dir(made, scratch.text(statePath)));
  if (options.job !== undefined)
    check(native._fedpress_options_set_job(made, scratch.text(options.job)));
  if (options.firstModel)
    check(native._fedpress_options_set_first_model(made, scratch.text(FIRST_MODEL_PATH)));
  check(
    native._fedpress_options_give_up_after(
      made,
      milliseconds("giveUpAfterMs", options.giveUpAfterMs),
    ),
  );
  refuseUnknown("kind", kinds, KINDS);
  for (const [number, kind] of KINDS.entries())
    check(native._fedpress_options_take_kind(made, number, Number(kinds.includes(kind))));
  for (const codec of codecs)
    check(native._fedpress_options_offer_codec(made, scratch.text(codec)));
  for (const [name, value] of Object.entries(attributes)) {
    check(native._fedpress_options_set_attribute(made, scratch.text(name), scratch.text(value)));
  }
  if (maxRounds !== undefined)
    check(
      native._fedpress_options_set_max_rounds(
        made,
        wholeNumber("maxRounds", maxRounds, 2 ** 32 - 1),
      ),
    );
  if (options.requireSecureAggregation || (minCohort ?? 0) !== 0) {
    check(
      native._fedpress_options_require_secure_aggregation(
        made,
        wholeNumber("minCohort", minCohort ?? 0, 2 ** 32 - 1),
      ),
    );
  }
  if (minNoiseMultiplier !== undefined)
    check(native._fedpress_options_require_noise(made, minNoiseMultiplier));
  if (options.minDistributedNoise !== undefined)
    check(native._fedpress_options_require_distributed_noise(made, options.minDistributedNoise));
  if (options.requireSummedReports) check(native._fedpress_options_require_summed_reports(made));
  return made;
}

/**
 * The app's callbacks run between the fibers' turns, so that one which throws harms no client.
 * @internal
 */
export function serveCallbacks(
  instance: Instance,
  { onLog, onProgress, sign, idToken }: ClientOptions,
): void {
  const { native, host } = instance;
  host.log = (isWarning, text) => {
    const message = native.UTF8ToString(text);
    queueMicrotask(() => onLog?.(isWarning ? "warning" : "info", message));
  };
  host.progress = (isUpload, bytesDone, bytesTotal) => {
    queueMicrotask(() =>
      onProgress?.({ direction: isUpload ? "upload" : "download", bytesDone, bytesTotal }),
    );
  };
  host.sign = async (ticket, message, length, target, room) => {
    try {
      const made = await sign?.(native.HEAPU8.slice(message, message + length));
      const signature = toDer(new Uint8Array(made ?? new ArrayBuffer(0)));
      native.HEAPU8.set(signature.subarray(0, room), target);
      instance.answer(ticket, signature.length);
    } catch (error) {
      instance.answer(ticket, 0);
      onLog?.("warning", `the signing callback has thrown: ${error}`);
    }
  };
  host.idToken = async (ticket, target, room) => {
    try {
      const token = new TextEncoder().encode((await idToken?.()) ?? "");
      native.HEAPU8.set(token.subarray(0, room), target);
      instance.answer(ticket, token.length);
    } catch (error) {
      instance.answer(ticket, 0);
      onLog?.("warning", `the idToken callback has thrown: ${error}`);
    }
  };
}

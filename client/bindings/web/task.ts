import type { CallOptions, Calls } from "./calls.js";
import { FedpressError, wholeNumber } from "./errors.js";
import type { Pointer } from "./native.js";
import type { Scratch } from "./scratch.js";
import {
  copyBack,
  type TensorInfo,
  tensorsOf,
  type Values,
  type Weights,
  withModel,
  zerosFor,
} from "./tensors.js";

export type TaskKind = "train" | "evaluate";

export type ConfigValue =
  | boolean
  | number
  | string
  | null
  | ConfigValue[]
  | { [key: string]: ConfigValue };

export interface Report {
  /** The update's weight in the mean. */
  examples: number;
  metrics?: Record<string, number>;
}

export interface Receipt {
  /** False if the round had closed, which is no error. */
  accepted: boolean;
  /** A relay has the update. The next check-in sees it through. */
  provisional: boolean;
  reason: string;
}

/** An offer of work in one round. It ends with a receipt, or when the client gets its next task. */
export class Task {
  /** Its job's name; null if the client has named no job. */
  readonly job: string | null;
  readonly kind: TaskKind;
  /** From 1. For an evaluation, the round whose result is to be evaluated. */
  readonly round: number;
  readonly rounds: number;
  readonly config: Record<string, ConfigValue>;
  /** In order of name. */
  readonly tensors: readonly TensorInfo[];
  /** What the first fetch will move. */
  readonly downloadBytes: number;
  /** The task was left open in the state folder, as by a page that has been reloaded. */
  readonly resumed: boolean;

  readonly #calls: Calls;
  #handle: Pointer;
  #version: bigint;

  /** @internal */
  constructor(calls: Calls, handle: Pointer) {
    const { instance } = calls;
    const { native } = instance;
    this.#calls = calls;
    this.#handle = handle;
    this.#version = native._fedpress_task_version(handle);
    this.job = native.UTF8ToString(native._fedpress_task_job(handle)) || null;
    this.kind = native._fedpress_task_kind(handle) === 0 ? "train" : "evaluate";
    this.round = native._fedpress_task_round(handle);
    this.rounds = native._fedpress_task_rounds(handle);
    this.tensors = tensorsOf(instance, "task", handle);
    this.downloadBytes = Number(native._fedpress_task_download_bytes(handle));
    this.resumed = native._fedpress_task_resumed(handle) !== 0;
    this.config = instance.withScratch((scratch) => {
      const json = scratch.slot();
      instance.check(native._fedpress_task_config_json(handle, json));
      return JSON.parse(scratch.textAt(json));
    });
  }

  /** Of the model that is offered and, after a fetch, of the one fetched. Versions have no order. */
  get version(): bigint {
    return BigInt.asUintN(64, this.#version);
  }

  /** Training on is of no use. The SDK learns that only while the app awaits something. */
  get cancelled(): boolean {
    return (
      this.#handle === 0 || this.#calls.instance.native._fedpress_task_cancelled(this.#handle) !== 0
    );
  }

  /** Until the round may close at its deadline. */
  get timeLeftMs(): number {
    return (
      this.#handle && Number(this.#calls.instance.native._fedpress_task_time_left_ms(this.#handle))
    );
  }

  /** The weights, without the local tensors. Tied names have the same array. */
  async fetch(options: CallOptions = {}): Promise<Weights> {
    const weights = zerosFor(this.tensors);
    await this.fetchInto(weights, options);
    return weights;
  }

  /** The same, into the app's own arrays. Frozen tensors that it leaves out are not downloaded. */
  fetchInto(weights: Weights, options: CallOptions = {}): Promise<void> {
    const { instance } = this.#calls;
    return this.#callWith(weights, options, async (model, timeoutMs, _, copies) => {
      await instance.run((promise) =>
        instance.native._fedpress_web_fetch(promise, this.#handle, model, timeoutMs),
      );
      this.#version = instance.native._fedpress_task_version(this.#handle);
      copyBack(instance, copies);
    });
  }

  /**
   * Sends the trained weights, which an evaluation gives as null, and waits for the receipt. After
   * "invalid_argument" the task is still open. After "unavailable", "unauthenticated",
   * "deadline_exceeded" or "cancelled" the SDK keeps the update, and the next call delivers it.
   */
  submit(weights: Weights | null, report: Report, options: CallOptions = {}): Promise<Receipt> {
    const { instance } = this.#calls;
    const { native } = instance;
    return this.#callWith(weights ?? {}, options, async (model, timeoutMs, scratch) => {
      const examples = BigInt(wholeNumber("examples", report?.examples));
      native._fedpress_task_clear_metrics(this.#handle);
      for (const [name, value] of Object.entries(report.metrics ?? {})) {
        instance.check(
          native._fedpress_task_set_metric(this.#handle, scratch.text(name), Number(value)),
        );
      }
      const accepted = scratch.slot();
      await instance.run((promise) =>
        native._fedpress_web_submit(
          promise,
          this.#handle,
          weights ? model : 0,
          examples,
          timeoutMs,
          accepted,
        ),
      );
      return {
        accepted: scratch.uint32(accepted) !== 0,
        provisional: native._fedpress_task_provisional(this.#handle) !== 0,
        reason: native.UTF8ToString(native._fedpress_task_reason(this.#handle)),
      };
    });
  }

  /** Ends the task without an update. Fails if the server may already have one. */
  giveBack(): Promise<void> {
    const { instance } = this.#calls;
    return this.#calls.make({}, async () => {
      if (this.#handle)
        await instance.run((promise) =>
          instance.native._fedpress_web_give_back(promise, this.#handle),
        );
    });
  }

  /**
   * Gives up the C task, for the client to free.
   * @internal
   */
  release(): Pointer {
    const handle = this.#handle;
    this.#handle = 0;
    return handle;
  }

  #callWith<T>(
    weights: Weights,
    options: CallOptions,
    call: (
      model: Pointer,
      timeoutMs: bigint,
      scratch: Scratch,
      copies: Map<Values, Pointer>,
    ) => Promise<T>,
  ): Promise<T> {
    const { instance } = this.#calls;
    return this.#calls.make(options, async (scratch, timeoutMs) => {
      if (!this.#handle)
        throw new FedpressError("failed_precondition", `the task of round ${this.round} has ended`);
      return withModel(instance, scratch, weights, this.tensors, (model, copies) =>
        call(model, timeoutMs, scratch, copies),
      );
    });
  }
}

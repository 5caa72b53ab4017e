import type { CallOptions, Calls } from "./calls.js";
import type { Pointer } from "./native.js";
import {
  copyBack,
  type TensorInfo,
  tensorsOf,
  type Weights,
  withModel,
  zerosFor,
} from "./tensors.js";

/**
 * A job's published model, whose signature has been checked. Nothing is fetched until the app asks.
 *
 * A fetch gives this model, or a later one if the client has found that meanwhile or the server no
 * longer keeps this one. The round and the version are then those of the model that was fetched.
 */
export class PublishedModel {
  readonly job: string;
  /** In order of name. */
  readonly tensors: readonly TensorInfo[];

  readonly #calls: Calls;
  readonly #handle: () => Pointer;
  #round = 0;
  #version = 0n;

  /**
   * The client owns the C model, and replaces it whenever it finds this job's again.
   * @internal
   */
  constructor(calls: Calls, handle: () => Pointer) {
    const { native } = calls.instance;
    this.#calls = calls;
    this.#handle = handle;
    this.job = native.UTF8ToString(native._fedpress_published_job(handle()));
    this.tensors = tensorsOf(calls.instance, "published", handle());
    this.#noteModel();
  }

  /** The round whose result it is; 0 for the job's first model. */
  get round(): number {
    return this.#round;
  }

  /** Equal versions mean equal values. */
  get version(): bigint {
    return BigInt.asUintN(64, this.#version);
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
    return this.#calls.make(options, (scratch, timeoutMs) =>
      withModel(instance, scratch, weights, this.tensors, async (model, copies) => {
        await instance.run((promise) =>
          instance.native._fedpress_web_fetch_published(promise, this.#handle(), model, timeoutMs),
        );
        this.#noteModel();
        copyBack(instance, copies);
      }),
    );
  }

  #noteModel(): void {
    const { native } = this.#calls.instance;
    this.#round = native._fedpress_published_round(this.#handle());
    this.#version = native._fedpress_published_version(this.#handle());
  }
}

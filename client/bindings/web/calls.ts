import { FedpressError, milliseconds } from "./errors.js";
import type { Instance } from "./instance.js";
import type { Pointer } from "./native.js";
import { Scratch } from "./scratch.js";

/** After either has ended a call, making it again continues its transfer. */
export interface CallOptions {
  /** The call then fails with "deadline_exceeded". */
  timeoutMs?: number;
  /** The call then fails with "cancelled". */
  signal?: AbortSignal;
}

/**
 * Lets a client and its tasks make one call at a time.
 * @internal
 */
export class Calls {
  #current: Promise<unknown> | undefined;
  #isClosed = false;

  constructor(
    readonly instance: Instance,
    readonly client: Pointer,
  ) {}

  checkOpen(): void {
    if (this.#isClosed) throw new FedpressError("failed_precondition", "the client is closed");
  }

  async make<T>(
    { timeoutMs, signal }: CallOptions,
    call: (scratch: Scratch, timeoutMs: bigint) => Promise<T>,
  ): Promise<T> {
    this.checkOpen();
    if (this.#current)
      throw new FedpressError(
        "failed_precondition",
        "another call of this client is under way; await it first",
      );
    if (signal?.aborted) throw new FedpressError("cancelled", "the call was aborted");
    const limit = milliseconds("timeoutMs", timeoutMs);
    // Only a call whose fiber has had its first turn can be interrupted.
    const interrupt = () =>
      queueMicrotask(() => {
        if (this.#current !== running) return;
        this.instance.native._fedpress_client_interrupt(this.client);
        this.instance.wake();
      });
    const scratch = new Scratch(this.instance.native);
    const running = call(scratch, limit);
    this.#current = running;
    signal?.addEventListener("abort", interrupt);
    try {
      return await running;
    } finally {
      signal?.removeEventListener("abort", interrupt);
      scratch.free();
      this.#current = undefined;
    }
  }

  /** Ends the call under way, and refuses all later ones. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.instance.native._fedpress_client_cancel(this.client);
    this.instance.wake();
    await this.#current?.catch(() => {});
  }
}

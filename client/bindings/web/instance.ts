import { codeOf, FedpressError } from "./errors.js";
import instantiate, { type Native, type Pointer } from "./native.js";
import { Scratch } from "./scratch.js";

/** What the module calls by name, with CallHost and AskHost of core/platform/fiber.h. */
export type Host = Record<string, (...numbers: number[]) => void>;

type Settle = (failure?: FedpressError) => void;

/**
 * One client's own copy of the module. Its calls that wait run on fibers, which this resumes
 * whenever something has happened that they may be waiting for.
 */
export class Instance {
  readonly #promises = new Map<number, Settle>();
  #nextPromise = 1;
  #isTurnDue = false;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #crash: FedpressError | undefined;

  private constructor(
    readonly native: Native,
    readonly host: Host,
  ) {
    host.settle = (promise, code) => {
      this.#promises.get(promise)?.(this.#failure(code));
      this.#promises.delete(promise);
    };
    host.wakeAfter = (ms) => {
      clearTimeout(this.#timer);
      if (ms >= 0)
        this.#timer = setTimeout(() => this.wake(), Math.min(Math.ceil(ms), 2 ** 31 - 1));
    };
  }

  static async create(): Promise<Instance> {
    const host: Host = {};
    return new Instance(await instantiate({ host }), host);
  }

  /** Gives the fibers a turn, once the code that is running has returned. */
  wake(): void {
    if (this.#isTurnDue || this.#crash) return;
    this.#isTurnDue = true;
    queueMicrotask(() => {
      this.#isTurnDue = false;
      try {
        this.native._fedpress_run_fibers();
      } catch (cause) {
        this.#crash = new FedpressError(
          "internal",
          `the client has stopped, perhaps for lack of memory: ${cause}`,
        );
        for (const settle of this.#promises.values()) settle(this.#crash);
      }
    });
  }

  /** Starts one of web_api.cc's calls. */
  run(start: (promise: number) => void): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#crash) throw this.#crash;
      const promise = this.#nextPromise++;
      this.#promises.set(promise, (failure) => (failure ? reject(failure) : resolve()));
      start(promise);
      this.wake();
    });
  }

  answer(ticket: Pointer, answer: number): void {
    this.native._fedpress_answer(ticket, answer);
    this.wake();
  }

  /** Throws unless a function of the C API has succeeded. */
  check(code: number): void {
    const failure = this.#failure(code);
    if (failure) throw failure;
  }

  withScratch<T>(use: (scratch: Scratch) => T): T {
    const scratch = new Scratch(this.native);
    try {
      return use(scratch);
    } finally {
      scratch.free();
    }
  }

  #failure(code: number): FedpressError | undefined {
    if (code === 0) return undefined;
    return new FedpressError(
      codeOf(code),
      this.native.UTF8ToString(this.native._fedpress_last_error()),
    );
  }
}

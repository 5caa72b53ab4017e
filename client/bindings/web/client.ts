import { type CallOptions, Calls } from "./calls.js";
import { FedpressError } from "./errors.js";
import { type FileSystem, serveFiles } from "./files.js";
import { serveHttp } from "./http.js";
import { Instance } from "./instance.js";
import type { Pointer } from "./native.js";
import { type ClientOptions, checkTypes, nativeOptions, serveCallbacks } from "./options.js";
import { PublishedModel } from "./published.js";
import { Scratch } from "./scratch.js";
import { Task } from "./task.js";
import type { Weights } from "./tensors.js";

export interface CheckInResult {
  task: Task | null;
  finished: boolean;
  /** If there is no task and the job goes on. */
  comeBackAfterMs: number;
}

export interface ModelOptions extends CallOptions {
  /** By default, the client's own. */
  job?: string;
}

export interface PendingUpdate {
  round: number;
  /** Encoded; 0 under secure aggregation. */
  bytes: number;
  provisional: boolean;
}

async function openFolder(name: string): Promise<[FileSystem, path: string]> {
  try {
    const store = await ("indexedDB" in globalThis
      ? import("./browser_files.js")
      : import("./node_files.js"));
    return await store.openFolder(name);
  } catch (error) {
    throw new FedpressError("io_error", `stateDir: ${Object(error).message}`);
  }
}

/**
 * One device's part in a job. The app owns the loop and the training; the SDK owns the connection,
 * retries, codecs and residuals.
 *
 *     const client = await Client.create({ credentials, stateDir: "keyboard" });
 *     for await (const task of client) {
 *       const weights = await task.fetch();
 *       await task.submit(train(weights, task.config), { examples: 600 });
 *     }
 *     await client.close();
 */
export class Client {
  readonly #calls: Calls;
  readonly #files: FileSystem | undefined;
  readonly #published = new Map<string, Pointer>(); // By the job that was asked for.
  #task: Task | null = null;
  #closing: Promise<void> | undefined;

  private constructor(calls: Calls, files: FileSystem | undefined) {
    this.#calls = calls;
    this.#files = files;
  }

  /** Checks the options and opens the state. The first connection is made by the first check-in. */
  static async create(options: ClientOptions): Promise<Client> {
    checkTypes(options);
    const instance = await Instance.create();
    const [files, path] = options.stateDir ? await openFolder(options.stateDir) : [undefined, ""];
    serveFiles(instance, files, options.firstModel);
    serveHttp(instance, options.fetch ?? ((url, init) => fetch(url, init)));
    serveCallbacks(instance, options);
    const scratch = new Scratch(instance.native);
    try {
      const made = nativeOptions(instance, scratch, options, path);
      const slot = scratch.slot();
      const [signs, signsIn] = [options.sign ? 1 : 0, options.idToken ? 1 : 0];
      await instance.run((promise) =>
        instance.native._fedpress_web_client_new(promise, made, signs, signsIn, slot),
      );
      instance.native._fedpress_options_free(made);
      return new Client(new Calls(instance, scratch.uint32(slot)), files);
    } catch (error) {
      files?.close();
      throw error;
    } finally {
      scratch.free();
    }
  }

  /** Waits for work. Gives null once the job is finished. A task that is still open is given back. */
  nextTask(options: CallOptions = {}): Promise<Task | null> {
    const { instance, client } = this.#calls;
    return this.#calls.make(options, async (scratch, timeoutMs) => {
      const task = scratch.slot();
      await instance.run((promise) =>
        instance.native._fedpress_web_next_task(promise, client, timeoutMs, task),
      );
      return this.#adopt(scratch.uint32(task));
    });
  }

  /** Asks once, for apps that may not stay running. */
  checkIn(options: CallOptions = {}): Promise<CheckInResult> {
    const { instance, client } = this.#calls;
    return this.#calls.make(options, async (scratch, timeoutMs) => {
      const [task, comeBack] = [scratch.slot(), scratch.slot()];
      await instance.run((promise) =>
        instance.native._fedpress_web_check_in(promise, client, timeoutMs, task, comeBack),
      );
      const ms = scratch.int64(comeBack);
      return {
        task: await this.#adopt(scratch.uint32(task)),
        finished: ms < 0,
        comeBackAfterMs: Math.max(ms, 0),
      };
    });
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Task, void> {
    for (let task = await this.nextTask(); task; task = await this.nextTask()) yield task;
  }

  /**
   * Asks for a job's published model, with no task, and also once the job is finished. It fails with
   * "not_found" if there is none, and with "unauthenticated" if its signature does not hold.
   */
  findModel({ job = "", ...options }: ModelOptions = {}): Promise<PublishedModel> {
    const { instance, client } = this.#calls;
    return this.#calls.make(options, async (scratch, timeoutMs) => {
      const [name, found] = [scratch.text(job), scratch.slot()];
      await instance.run((promise) =>
        instance.native._fedpress_web_find_model(promise, client, name, timeoutMs, found),
      );
      const handle = () => this.#published.get(job) ?? 0;
      instance.native._fedpress_published_free(handle());
      this.#published.set(job, scratch.uint32(found));
      return new PublishedModel(this.#calls, handle);
    });
  }

  /** Finds the published model, and fetches it. */
  async fetchModel(options: ModelOptions = {}): Promise<Weights> {
    const began = performance.now();
    const found = await this.findModel(options);
    if (options.timeoutMs === undefined) return found.fetch(options);
    const timeoutMs = Math.max(0, Math.floor(options.timeoutMs - (performance.now() - began)));
    return found.fetch({ ...options, timeoutMs });
  }

  /** The update that the next check-in will deliver first. It asks no server. */
  get pending(): PendingUpdate | null {
    this.#calls.checkOpen();
    const { instance, client } = this.#calls;
    return instance.withScratch((scratch) => {
      const [round, bytes, provisional] = [scratch.slot(), scratch.slot(), scratch.slot()];
      if (!instance.native._fedpress_client_pending(client, round, bytes, provisional)) return null;
      return {
        round: scratch.uint32(round),
        bytes: scratch.int64(bytes),
        provisional: scratch.uint32(provisional) !== 0,
      };
    });
  }

  /** Drops that update, and gives its task back. It needs no connection. */
  discardPending(): Promise<void> {
    const { instance, client } = this.#calls;
    return this.#calls.make({}, () =>
      instance.run((promise) => instance.native._fedpress_web_discard_pending(promise, client)),
    );
  }

  /** Names the model that the client holds whole. */
  get heldVersion(): bigint | null {
    this.#calls.checkOpen();
    const { instance, client } = this.#calls;
    return BigInt.asUintN(64, instance.native._fedpress_client_held_version(client)) || null;
  }

  /** Ends the call under way, and lets go of the state. With a `stateDir`, an open task stays there. */
  close(): Promise<void> {
    this.#closing ??= this.#calls
      .close()
      .then(() => {
        for (const handle of this.#published.values())
          this.#calls.instance.native._fedpress_published_free(handle);
        return this.#free(this.#calls.client);
      })
      .finally(() => this.#files?.close());
    return this.#closing;
  }

  async #adopt(handle: Pointer): Promise<Task | null> {
    await this.#free(0);
    this.#task = handle ? new Task(this.#calls, handle) : null;
    return this.#task;
  }

  // Frees the last task, and `client` unless that is 0.
  #free(client: Pointer): Promise<void> {
    const { instance } = this.#calls;
    const task = this.#task?.release() ?? 0;
    return instance.run((promise) => instance.native._fedpress_web_free(promise, task, client));
  }
}

// A state folder in IndexedDB. The origin's file system would not do: outside a worker it copies a
// whole file for each change.
//
// Each folder is a database. "names" maps a path to a file's id, "sizes" an id to its size, and
// "pages" an id and a number to that part of it. Folders exist only as parts of paths.

import type { FileSystem, OpenFile, OpenMode } from "./files.js";

const PAGE_BYTES = 256 * 1024;
const STORES = ["names", "sizes", "pages"] as const;
type Stores = Record<(typeof STORES)[number], IDBObjectStore>;

// After a reload, the page's worker may hold its lock for two more seconds.
const LOCK_WAIT_MS = 5000;

const failure = (code: string) => Object.assign(new Error(code), { code });
const below = (path: string) => IDBKeyRange.bound(`${path}/`, `${path}0`, false, true);
const pagesFrom = (id: number, first: number) => IDBKeyRange.bound([id, first], [id, Infinity]);

function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Does `work` in one transaction, and waits for its end. A strict one reaches the disk first. */
async function transact<T>(
  database: IDBDatabase,
  mode: "readonly" | "relaxed" | "strict",
  work: (stores: Stores) => Promise<T>,
): Promise<T> {
  const transaction =
    mode === "readonly"
      ? database.transaction(STORES)
      : database.transaction(STORES, "readwrite", { durability: mode });
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const stores = Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)]));
  const [result] = await Promise.all([work(stores as Stores), ended]);
  return result;
}

async function unlink({ names, sizes, pages }: Stores, paths: string | IDBKeyRange): Promise<void> {
  for (const id of await resultOf(names.getAll(paths))) {
    sizes.delete(id);
    pages.delete(pagesFrom(id, 0));
  }
  names.delete(paths);
}

interface Page {
  number: number;
  bytes: Uint8Array;
}

/**
 * It holds the page that it has last changed, and stores that when it changes another, syncs or
 * closes. Reading stores nothing, so all that was written can be read even when the quota is spent.
 */
class PagedFile implements OpenFile {
  readonly #database: IDBDatabase;
  readonly #id: number;
  #size: number;
  #changed: Page | undefined;
  #lastUsed: Page | undefined;
  #unlock: (() => void) | undefined;

  constructor(database: IDBDatabase, id: number, size: number) {
    this.#database = database;
    this.#id = id;
    this.#size = size;
  }

  async size(): Promise<number> {
    return this.#size;
  }

  async read(offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(Math.max(0, Math.min(length, this.#size - offset)));
    for (let done = 0; done < bytes.length; ) {
      const part = (await this.#restOfPage(offset + done)).subarray(0, bytes.length - done);
      bytes.set(part, done);
      done += part.length;
    }
    return bytes;
  }

  async write(offset: number, bytes: Uint8Array): Promise<void> {
    for (let done = 0; done < bytes.length; ) {
      const rest = await this.#restToChange(offset + done);
      const part = bytes.subarray(done, done + rest.length);
      rest.set(part);
      done += part.length;
      this.#size = Math.max(this.#size, offset + done);
    }
  }

  async truncate(size: number): Promise<void> {
    (await this.#restToChange(size)).fill(0);
    this.#size = size;
    await this.#store("relaxed");
  }

  sync(): Promise<void> {
    return this.#store("strict");
  }

  lock(): Promise<boolean> {
    return new Promise((resolve, reject) => {
      const hold = () =>
        new Promise<void>((unlock) => {
          this.#unlock = unlock;
          resolve(true);
        });
      navigator.locks
        .request(this.#database.name, { signal: AbortSignal.timeout(LOCK_WAIT_MS) }, hold)
        .catch((error) => (error.name === "TimeoutError" ? resolve(false) : reject(error)));
    });
  }

  async close(): Promise<void> {
    this.#unlock?.();
    if (this.#changed) await this.#store("relaxed");
  }

  async #restOfPage(offset: number): Promise<Uint8Array> {
    const number = Math.floor(offset / PAGE_BYTES);
    const held = [this.#changed, this.#lastUsed].find((page) => page?.number === number);
    this.#lastUsed = held ?? { number, bytes: await this.#load(number) };
    return this.#lastUsed.bytes.subarray(offset % PAGE_BYTES);
  }

  async #restToChange(offset: number): Promise<Uint8Array> {
    const rest = await this.#restOfPage(offset);
    if (this.#changed && this.#changed !== this.#lastUsed) await this.#store("relaxed");
    this.#changed = this.#lastUsed;
    return rest;
  }

  async #load(number: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(PAGE_BYTES);
    if (number * PAGE_BYTES >= this.#size) return bytes;
    const get = ({ pages }: Stores) => resultOf(pages.get([this.#id, number]));
    bytes.set((await transact(this.#database, "readonly", get)) ?? []);
    return bytes;
  }

  async #store(mode: "relaxed" | "strict"): Promise<void> {
    const [id, size, page] = [this.#id, this.#size, this.#changed];
    await transact(this.#database, mode, async ({ sizes, pages }) => {
      const stored: number | undefined = await resultOf(sizes.get(id));
      if (stored === undefined) throw failure("ENOENT"); // The file has been removed.
      const used = page?.bytes.slice(0, Math.max(0, size - page.number * PAGE_BYTES));
      if (page) pages.put(used, [id, page.number]);
      if (stored > size) pages.delete(pagesFrom(id, Math.ceil(size / PAGE_BYTES)));
      sizes.put(size, id);
    });
    this.#changed = undefined;
  }
}

export async function openFolder(name: string): Promise<[FileSystem, path: string]> {
  if (!isSecureContext) throw new Error("a page needs HTTPS, or localhost, to keep state");
  const opening = indexedDB.open(`fedpress/${name}`, 1);
  opening.onupgradeneeded = () => {
    for (const store of STORES)
      opening.result.createObjectStore(store, { autoIncrement: store === "sizes" });
  };
  const database = await resultOf(opening);
  const files: FileSystem = {
    open: (path: string, mode: OpenMode) =>
      transact(database, mode === "read" ? "readonly" : "relaxed", async ({ names, sizes }) => {
        let id: number | undefined = await resultOf(names.get(path));
        if (id === undefined && mode === "read") throw failure("ENOENT");
        if (id !== undefined && mode === "create") throw failure("EEXIST");
        if (id === undefined) {
          id = (await resultOf(sizes.add(0))) as number;
          names.put(id, path);
        }
        return new PagedFile(database, id, await resultOf(sizes.get(id)));
      }),
    rename: (from, to) =>
      transact(database, "strict", async (stores) => {
        const id: number | undefined = await resultOf(stores.names.get(from));
        if (id === undefined) throw failure("ENOENT");
        await unlink(stores, to);
        stores.names.delete(from);
        stores.names.put(id, to);
      }),
    remove: (path) =>
      transact(database, "relaxed", async (stores) => {
        await unlink(stores, path);
        await unlink(stores, below(path));
      }),
    exists: (path) =>
      transact(database, "readonly", async ({ names }) => (await resultOf(names.count(path))) > 0),
    list: (path) =>
      transact(database, "readonly", async ({ names }) => {
        const paths = (await resultOf(names.getAllKeys(below(path)))) as string[];
        return [
          ...new Set(paths.map((found) => found.slice(path.length + 1).replace(/\/.*/s, ""))),
        ];
      }),
    makeFolder: async () => {},
    syncFolder: async () => {},
    close: () => database.close(),
  };
  return [files, `/${name.replaceAll("/", "_")}`];
}

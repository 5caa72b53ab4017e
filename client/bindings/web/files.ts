// Serves core/platform/web_file.cc from a FileSystem.

import type { Instance } from "./instance.js";
import type { Pointer } from "./native.js";

/** In the order of the C++ OpenMode. */
const MODES = ["read", "create", "openOrCreate"] as const;
export type OpenMode = (typeof MODES)[number];

export interface OpenFile {
  size(): Promise<number>;
  /** Gives fewer bytes only at the file's end. */
  read(offset: number, length: number): Promise<Uint8Array>;
  write(offset: number, bytes: Uint8Array): Promise<void>;
  truncate(size: number): Promise<void>;
  sync(): Promise<void>;
  /** False if another has the lock. It lasts until the file is closed, or its page or process ends. */
  lock(): Promise<boolean>;
  close(): Promise<void>;
}

/** A failure has Node's `code`, or the `name` of a DOMException. Paths are absolute. */
export interface FileSystem {
  open(path: string, mode: OpenMode): Promise<OpenFile>;
  rename(from: string, to: string): Promise<void>;
  /** A file, or a folder with all in it, or nothing. */
  remove(path: string): Promise<void>;
  exists(path: string): Promise<boolean>;
  /** The names in a folder; none if it does not exist. */
  list(path: string): Promise<string[]>;
  makeFolder(path: string): Promise<void>;
  syncFolder(path: string): Promise<void>;
  close(): void;
}

// Emscripten's numbers, which are WASI's.
const EIO = 29;
const ERRNOS: Record<string, number> = {
  EACCES: 2,
  EDQUOT: 19,
  EEXIST: 20,
  EISDIR: 31,
  EMFILE: 33,
  ENOENT: 44,
  ENOSPC: 51,
  ENOTDIR: 54,
  EPERM: 63,
  EROFS: 69,
  QuotaExceededError: 51,
};

export type LoadFile = () => Promise<ArrayBuffer | Uint8Array> | ArrayBuffer | Uint8Array;

/** All other paths are absolute, so no file has this one. */
export const FIRST_MODEL_PATH = "firstModel";

// It is loaded once it is used, and can only be read.
function loadedFile(load: LoadFile): OpenFile {
  let loading: Promise<Uint8Array> | undefined;
  const bytes = () => {
    loading ??= (async () => new Uint8Array(await load()))();
    return loading;
  };
  return {
    size: async () => (await bytes()).length,
    read: async (offset, length) => (await bytes()).subarray(offset, offset + length),
    close: async () => {},
  } as OpenFile;
}

/** Without `files`, the client has no state folder, and opens only the first model. */
export function serveFiles(
  instance: Instance,
  maybeFiles: FileSystem | undefined,
  firstModel: LoadFile | undefined,
): void {
  const files = maybeFiles as FileSystem;
  const { native, host } = instance;
  const open = new Map<number, OpenFile>();
  let nextNumber = 0;
  const path = (text: Pointer) => native.UTF8ToString(text);
  const file = (number: number) => open.get(number) as OpenFile;

  const operations: Record<string, (...numbers: number[]) => Promise<unknown>> = {
    async open(name, mode) {
      const opened =
        firstModel && path(name) === FIRST_MODEL_PATH
          ? loadedFile(firstModel)
          : await files.open(path(name), MODES[mode] as OpenMode);
      open.set(nextNumber, opened);
      return nextNumber++;
    },
    close: (number) =>
      file(number)
        .close()
        .finally(() => open.delete(number)),
    size: (number) => file(number).size(),
    async read(number, offset, target, length) {
      const bytes = await file(number).read(offset, length);
      native.HEAPU8.set(bytes, target);
      return bytes.length;
    },
    write: (number, offset, source, length) =>
      file(number).write(offset, native.HEAPU8.slice(source, source + length)),
    truncate: (number, size) => file(number).truncate(size),
    sync: (number) => file(number).sync(),
    lock: (number) => file(number).lock(),
    rename: (from, to) => files.rename(path(from), path(to)),
    remove: (name) => files.remove(path(name)),
    exists: (name) => files.exists(path(name)),
    makeFolder: (name) => files.makeFolder(path(name)),
    syncFolder: (name) => files.syncFolder(path(name)),
    async list(name, result) {
      const names = native.stringToNewUTF8((await files.list(path(name))).sort().join("/"));
      new DataView(native.HEAPU8.buffer).setUint32(result, names, true);
    },
  };
  for (const [name, operation] of Object.entries(operations)) {
    host[name] = (ticket, ...numbers) => {
      operation(...numbers).then(
        (value) => instance.answer(ticket, Number(value ?? 0)),
        (error) => instance.answer(ticket, -(ERRNOS[error?.code] ?? ERRNOS[error?.name] ?? EIO)),
      );
    };
  }
}

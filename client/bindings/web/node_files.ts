// A state folder on disk, with the same files as in every other SDK.

import * as fs from "node:fs/promises";
import { createServer } from "node:net";
import { resolve, sep } from "node:path";
import { platform } from "node:process";
import type { FileSystem, OpenFile } from "./files.js";

const { O_RDONLY, O_RDWR, O_CREAT, O_EXCL, O_NONBLOCK } = fs.constants;
const FLAGS = { read: O_RDONLY, create: O_RDWR | O_CREAT | O_EXCL, openOrCreate: O_RDWR | O_CREAT };
const O_EXLOCK = 0x20; // Of macOS and the BSDs.

/** A handler for `catch` that turns failures with these codes into `value`. */
const unless =
  <T>(codes: string[], value: T) =>
  (error: { code: string }): T => {
    if (codes.includes(error.code)) return value;
    throw error;
  };

// Node cannot lock a file. On Linux and Windows a name that only one process can listen on does as
// well, and goes when that process does.
async function takeLock(path: string, file: fs.FileHandle): Promise<{ close(): unknown }> {
  if (platform !== "linux" && platform !== "win32")
    return fs.open(path, O_RDONLY | O_EXLOCK | O_NONBLOCK);
  const { dev, ino } = await file.stat();
  const name = `${platform === "linux" ? "\0" : "\\\\.\\pipe\\"}fedpress-${dev}-${ino}`;
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => socket.destroy());
    server
      .on("error", reject)
      .listen(name, () => resolve(server))
      .unref();
  });
}

function wrap(path: string, file: fs.FileHandle): OpenFile {
  let lock: { close(): unknown } | undefined;
  return {
    size: async () => (await file.stat()).size,
    async read(offset, length) {
      const bytes = new Uint8Array(length);
      return bytes.subarray(0, (await file.read(bytes, 0, length, offset)).bytesRead);
    },
    async write(offset, bytes) {
      for (let done = 0; done < bytes.length; ) {
        done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
      }
    },
    truncate: (size) => file.truncate(size),
    sync: () => file.sync(),
    async lock() {
      lock = await takeLock(path, file).catch(unless(["EADDRINUSE", "EAGAIN"], undefined));
      return lock !== undefined;
    },
    async close() {
      await lock?.close();
      await file.close();
    },
  };
}

const files: FileSystem = {
  open: async (path, mode) => wrap(path, await fs.open(path, FLAGS[mode], 0o600)),
  rename: fs.rename,
  remove: (path) => fs.rm(path, { recursive: true, force: true }),
  exists: (path) => fs.stat(path).then(() => true, unless(["ENOENT", "ENOTDIR"], false)),
  list: (path) => fs.readdir(path).catch(unless(["ENOENT"], [])),
  async makeFolder(path) {
    await fs.mkdir(path, { recursive: true });
  },
  async syncFolder(path) {
    if (platform === "win32") return;
    const folder = await fs.open(path, O_RDONLY);
    await folder.sync().finally(() => folder.close());
  },
  close() {},
};

export async function openFolder(name: string): Promise<[FileSystem, path: string]> {
  return [files, resolve(name).replaceAll(sep, "/")];
}

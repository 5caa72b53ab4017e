// The little of Node's API that node_files.ts uses, so that the build needs no package from npm.

declare module "node:fs/promises" {
  export const constants: Record<
    "O_RDONLY" | "O_RDWR" | "O_CREAT" | "O_EXCL" | "O_NONBLOCK",
    number
  >;
  export interface FileHandle {
    stat(): Promise<{ size: number; dev: number; ino: number }>;
    read(
      target: Uint8Array,
      from: number,
      length: number,
      offset: number,
    ): Promise<{ bytesRead: number }>;
    write(
      source: Uint8Array,
      from: number,
      length: number,
      offset: number,
    ): Promise<{ bytesWritten: number }>;
    truncate(size: number): Promise<void>;
    sync(): Promise<void>;
    close(): Promise<void>;
  }
  export function open(path: string, flags: number, mode?: number): Promise<FileHandle>;
  export function rename(from: string, to: string): Promise<void>;
  export function rm(path: string, options: { recursive: true; force: true }): Promise<void>;
  export function stat(path: string): Promise<unknown>;
  export function readdir(path: string): Promise<string[]>;
  export function mkdir(path: string, options: { recursive: true }): Promise<unknown>;
}

declare module "node:net" {
  interface Server {
    on(event: "error", listener: (error: unknown) => void): Server;
    listen(path: string, listener: () => void): Server;
    unref(): Server;
    close(): unknown;
  }
  export function createServer(listener: (socket: { destroy(): void }) => void): Server;
}

declare module "node:path" {
  export function resolve(path: string): string;
  export const sep: string;
}

declare module "node:process" {
  export const platform: string;
}

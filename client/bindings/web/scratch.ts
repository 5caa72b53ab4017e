import { FedpressError } from "./errors.js";
import type { Native, Pointer } from "./native.js";

/** Memory in the module for one call's arguments and results, which is freed all at once. */
export class Scratch {
  readonly #native: Native;
  readonly #blocks: Pointer[] = [];

  constructor(native: Native) {
    this.#native = native;
  }

  allocate(bytes: number): Pointer {
    const block = bytes < 2 ** 31 ? this.#native._malloc(Math.max(bytes, 1)) : 0;
    if (block === 0) throw new FedpressError("internal", `there is no memory for ${bytes} bytes`);
    this.#blocks.push(block);
    return block;
  }

  copy(data: ArrayBufferView): Pointer {
    const block = this.allocate(data.byteLength);
    this.#native.HEAPU8.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), block);
    return block;
  }

  text(text: string): Pointer {
    if (typeof text !== "string" || text.includes("\0")) {
      throw new FedpressError(
        "invalid_argument",
        `expected text without a zero byte, got ${typeof text === "string" ? "one with it" : typeof text}`,
      );
    }
    return this.copy(new TextEncoder().encode(`${text}\0`));
  }

  /** A place for a result of up to 8 bytes. It starts as zeros. */
  slot(): Pointer {
    return this.copy(new Uint8Array(8));
  }

  /** Also reads a pointer, an enum or, from a slot, a bool. */
  uint32(at: Pointer): number {
    return new DataView(this.#native.HEAPU8.buffer).getUint32(at, true);
  }

  int64(at: Pointer): number {
    return Number(new DataView(this.#native.HEAPU8.buffer).getBigInt64(at, true));
  }

  /** The text to which a slot points. */
  textAt(slot: Pointer): string {
    return this.#native.UTF8ToString(this.uint32(slot));
  }

  free(): void {
    for (const block of this.#blocks.splice(0)) this.#native._free(block);
  }
}

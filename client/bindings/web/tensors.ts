import { FedpressError } from "./errors.js";
import type { Instance } from "./instance.js";
import type { Pointer } from "./native.js";
import type { Scratch } from "./scratch.js";

const ARRAYS = {
  F32: Float32Array,
  F64: Float64Array,
  I8: Int8Array,
  I16: Int16Array,
  I32: Int32Array,
  I64: BigInt64Array,
  U8: Uint8Array,
  U16: Uint16Array,
  U32: Uint32Array,
  U64: BigUint64Array,
};
const ROLES = ["trainable", "buffer", "frozen", "local", "sum", "payload"] as const;

export type Values =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

/**
 * Each tensor's values by its name, in row-major order. F16 and BF16 tensors are Float32Arrays, and
 * those of BOOL or of a dtype that fedpress does not know are Uint8Arrays.
 */
export type Weights = Record<string, Values>;

export interface TensorInfo {
  readonly name: string;
  /** A safetensors name, such as "F32". */
  readonly dtype: string;
  readonly shape: readonly number[];
  /** In that dtype. */
  readonly bytes: number;
  readonly role: (typeof ROLES)[number];
  /** The tensor for which this is only another name. */
  readonly sameAs: string | null;
}

const isFloating = (dtype: string) => ["F16", "BF16", "F32", "F64"].includes(dtype);

function arrayFor(dtype: string) {
  if (dtype === "F16" || dtype === "BF16") return Float32Array;
  return ARRAYS[dtype as keyof typeof ARRAYS] ?? Uint8Array;
}

function lengthOf({ dtype, shape, bytes }: TensorInfo): number {
  return arrayFor(dtype) === Uint8Array
    ? bytes
    : shape.reduce((product, size) => product * size, 1);
}

/**
 * New arrays for all but the local tensors. Tied names have the same array.
 * @internal
 */
export function zerosFor(tensors: readonly TensorInfo[]): Weights {
  const fetched = tensors.filter(({ role }) => role !== "local");
  const arrays = new Map<string, Values>();
  return Object.fromEntries(
    fetched.map((info) => {
      const owner = info.sameAs ?? info.name;
      const values = arrays.get(owner) ?? new (arrayFor(info.dtype))(lengthOf(info));
      arrays.set(owner, values);
      return [info.name, values];
    }),
  );
}

/** @internal */
export function tensorsOf(
  instance: Instance,
  kind: "task" | "published",
  owner: Pointer,
): TensorInfo[] {
  const { native } = instance;
  const count = native[`_fedpress_${kind}_tensor_count`];
  const describe = native[`_fedpress_${kind}_tensor`];
  const sameAs = native[`_fedpress_${kind}_tensor_same_as`];
  return Array.from({ length: count(owner) }, (_, index) =>
    instance.withScratch((scratch) => {
      const slot = () => scratch.slot();
      const [name, dtype, shape, rank, bytes, role] = [
        slot(),
        slot(),
        slot(),
        slot(),
        slot(),
        slot(),
      ];
      instance.check(describe(owner, index, name, dtype, shape, rank, bytes, role));
      return {
        name: scratch.textAt(name),
        dtype: scratch.textAt(dtype),
        shape: Array.from({ length: scratch.uint32(rank) }, (_, axis) =>
          scratch.int64(scratch.uint32(shape) + 8 * axis),
        ),
        bytes: scratch.uint32(bytes),
        role: ROLES[scratch.uint32(role)] ?? "local",
        sameAs: native.UTF8ToString(sameAs(owner, index)) || null,
      };
    }),
  );
}

// The dtype in which the app holds a tensor of the job.
function dtypeOf(info: TensorInfo, values: Values): string {
  const held = values instanceof Float64Array ? "F64" : values instanceof Float32Array ? "F32" : "";
  const dtype = held && isFloating(info.dtype) ? held : info.dtype;
  const expected = arrayFor(dtype);
  if (values instanceof expected && values.length === lengthOf(info)) return dtype;
  const found = `${Object(values).constructor.name} of ${Object(values).length}`;
  throw new FedpressError(
    "invalid_argument",
    `tensor ${JSON.stringify(info.name)}: expected a ${expected.name} of ${lengthOf(info)} values, got a ${found}`,
  );
}

/**
 * Adds a copy of each array to a C model, and gives where those are. The app's arrays cannot be views
 * of the module's memory instead, since such a view becomes empty when that memory grows.
 */
function addCopies(
  instance: Instance,
  scratch: Scratch,
  model: Pointer,
  weights: Weights,
  tensors: readonly TensorInfo[],
): Map<Values, Pointer> {
  const infos = new Map(tensors.map((info) => [info.name, info]));
  const copies = new Map<Values, Pointer>();
  for (const [name, values] of Object.entries(weights)) {
    // For a name that the job lacks, the SDK says which one may be meant.
    const info = infos.get(name);
    if (info?.role === "local") continue;
    const held = info ? values : new Uint8Array();
    const dtype = scratch.text(info ? dtypeOf(info, values) : "U8");
    const shape = BigInt64Array.from(info?.shape ?? [0], BigInt);
    const copy = copies.get(held) ?? scratch.copy(held);
    copies.set(held, copy);
    instance.check(
      instance.native._fedpress_model_add(
        model,
        scratch.text(name),
        dtype,
        scratch.copy(shape),
        shape.length,
        copy,
        held.byteLength,
      ),
    );
  }
  return copies;
}

/**
 * Calls `use` with a C model that has copies of the app's arrays.
 * @internal
 */
export async function withModel<T>(
  instance: Instance,
  scratch: Scratch,
  weights: Weights,
  tensors: readonly TensorInfo[],
  use: (model: Pointer, copies: Map<Values, Pointer>) => Promise<T>,
): Promise<T> {
  const slot = scratch.slot();
  instance.check(instance.native._fedpress_model_new(slot));
  const model = scratch.uint32(slot);
  try {
    return await use(model, addCopies(instance, scratch, model, weights, tensors));
  } finally {
    instance.native._fedpress_model_free(model);
  }
}

/** @internal */
export function copyBack(instance: Instance, copies: Map<Values, Pointer>): void {
  for (const [{ buffer, byteOffset, byteLength }, copy] of copies) {
    new Uint8Array(buffer, byteOffset, byteLength).set(
      instance.native.HEAPU8.subarray(copy, copy + byteLength),
    );
  }
}

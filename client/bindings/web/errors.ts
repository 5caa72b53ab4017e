// In the order of their numbers, from 1.
const CODES = [
  "invalid_argument",
  "not_found",
  "failed_precondition",
  "permission_denied",
  "data_loss",
  "io_error",
  "unavailable",
  "cancelled",
  "internal",
  "deadline_exceeded",
  "unauthenticated",
] as const;

export type ErrorCode = (typeof CODES)[number];

/** Every failure of the SDK. The codes mean what they do in C++. */
export class FedpressError extends Error {
  override readonly name = "FedpressError";

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

export const codeOf = (number: number): ErrorCode => CODES[number - 1] ?? "internal";
export const numberOf = (code: ErrorCode): number => CODES.indexOf(code) + 1;

/** WebAssembly would silently turn anything else into some number. */
export function wholeNumber(name: string, value: number, most = Number.MAX_SAFE_INTEGER): number {
  if (Number.isInteger(value) && value >= 0 && value <= most) return value;
  throw new FedpressError(
    "invalid_argument",
    `${name}: expected a whole number from 0 to ${most}, got ${value}`,
  );
}

/** For the C API, where -1 stands for no limit. */
export function milliseconds(name: string, value: number | undefined): bigint {
  return value === undefined || value === Infinity
    ? -1n
    : BigInt(wholeNumber(name, Math.ceil(value)));
}

// The sizes of WebCrypto's ECDSA signatures on P-256, P-384 and P-521, which are two bare numbers.
const BARE_SIZES = [64, 96, 132];

function derInteger(bytes: Uint8Array): number[] {
  const digits = [...bytes.subarray(bytes.findIndex((byte) => byte !== 0))];
  if ((digits[0] ?? 0) >= 0x80) digits.unshift(0);
  return [0x02, digits.length, ...digits];
}

/**
 * Turns such a signature into DER, and leaves any other as it is.
 * @internal
 */
export function toDer(signature: Uint8Array): Uint8Array {
  if (!BARE_SIZES.includes(signature.length)) return signature;
  const half = signature.length / 2;
  const body = [
    ...derInteger(signature.subarray(0, half)),
    ...derInteger(signature.subarray(half)),
  ];
  return Uint8Array.of(0x30, ...(body.length < 0x80 ? [] : [0x81]), body.length, ...body);
}

// The SDK's HTTP client, over fetch.

import { numberOf } from "./errors.js";
import type { Instance } from "./instance.js";
import type { Pointer } from "./native.js";

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

// Node says so when it refuses the server's certificate. A browser gives a page no cause.
const REFUSED_CERTIFICATE = /CERT|UNABLE_TO_VERIFY|UNABLE_TO_GET_ISSUER/;

function requestOf(instance: Instance, call: Pointer): RequestInit {
  const { native } = instance;
  return instance.withScratch((scratch) => {
    const [name, value, size] = [scratch.slot(), scratch.slot(), scratch.slot()];
    const headers: [string, string][] = [];
    while (native._fedpress_http_header(call, headers.length, name, value)) {
      headers.push([scratch.textAt(name), scratch.textAt(value)]);
    }
    const method = native.UTF8ToString(native._fedpress_http_method(call));
    const start = native._fedpress_http_body(call, size);
    const body = method === "GET" ? null : native.HEAPU8.slice(start, start + scratch.uint32(size));
    return { method, headers, body, credentials: "omit", redirect: "error" };
  });
}

async function perform(
  instance: Instance,
  call: Pointer,
  fetch: Fetch,
  abort: AbortController,
): Promise<void> {
  const { native } = instance;
  const timeoutMs = Number(native._fedpress_http_timeout_ms(call));
  const watch = () =>
    setTimeout(() => abort.abort(new Error("the server has not answered in time")), timeoutMs);
  let timer = watch();
  try {
    const url = native.UTF8ToString(native._fedpress_http_url(call));
    const response = await fetch(url, { ...requestOf(instance, call), signal: abort.signal });
    instance.withScratch((scratch) => {
      for (const [name, value] of response.headers) {
        native._fedpress_http_add_header(call, scratch.text(name), scratch.text(value));
      }
    });
    native._fedpress_http_set_status(call, response.status);
    const write = (bytes: Uint8Array) => {
      clearTimeout(timer);
      timer = watch();
      const code = instance.withScratch((scratch) =>
        native._fedpress_http_add_body(call, scratch.copy(bytes), bytes.length),
      );
      if (code !== 0) abort.abort();
    };
    // The pipe needs the signal too, since Node 20's fetch forgets it at a garbage collection.
    await response.body?.pipeTo(new WritableStream({ write }), { signal: abort.signal });
  } finally {
    clearTimeout(timer);
  }
}

function describe(error: unknown): [code: number, message: string] {
  const { message, cause } = Object(error) as {
    message?: string;
    cause?: { code?: string; message?: string };
  };
  const isRefused = REFUSED_CERTIFICATE.test(cause?.code ?? "");
  const hint = isRefused ? "; Node trusts a job's own authority through NODE_EXTRA_CA_CERTS" : "";
  return [
    numberOf(isRefused ? "unauthenticated" : "unavailable"),
    `${cause?.message || cause?.code || message || error}${hint}`,
  ];
}

export function serveHttp(instance: Instance, fetch: Fetch): void {
  const requests = new Map<Pointer, AbortController>();
  const finish = (call: Pointer, code: number, message: string) => {
    requests.delete(call);
    instance.withScratch((scratch) =>
      instance.native._fedpress_http_finish(call, code, scratch.text(message.replaceAll("\0", ""))),
    );
    instance.wake();
  };
  instance.host.request = (call) => {
    const abort = new AbortController();
    requests.set(call, abort);
    perform(instance, call, fetch, abort).then(
      () => finish(call, 0, ""),
      (error) => finish(call, ...describe(error)),
    );
  };
  instance.host.abortRequest = (call) => requests.get(call)?.abort();
}

// The WebAssembly module: fedpress/c_api.h, web_api.cc and core/platform/fiber.cc. The build exports
// exactly the functions that are listed here.

export type Pointer = number;
type Code = number;
type Flag = number;

export interface Native {
  /** Another array whenever the memory has grown. */
  HEAPU8: Uint8Array<ArrayBuffer>;
  UTF8ToString(text: Pointer): string;
  stringToNewUTF8(text: string): Pointer;
  _malloc(bytes: number): Pointer;
  _free(memory: Pointer): void;

  _fedpress_run_fibers(): void;
  _fedpress_answer(ticket: Pointer, answer: number): void;
  _fedpress_last_error(): Pointer;

  _fedpress_model_new(model: Pointer): Code;
  _fedpress_model_add(
    model: Pointer,
    name: Pointer,
    dtype: Pointer,
    shape: Pointer,
    rank: number,
    data: Pointer,
    bytes: number,
  ): Code;
  _fedpress_model_free(model: Pointer): void;

  _fedpress_options_from_text(credentials: Pointer, options: Pointer): Code;
  _fedpress_options_insecure(server: Pointer, name: Pointer, options: Pointer): Code;
  _fedpress_options_offer_codec(options: Pointer, name: Pointer): Code;
  _fedpress_options_set_state_dir(options: Pointer, path: Pointer): Code;
  _fedpress_options_set_first_model(options: Pointer, path: Pointer): Code;
  _fedpress_options_set_job(options: Pointer, name: Pointer): Code;
  _fedpress_options_set_attribute(options: Pointer, name: Pointer, value: Pointer): Code;
  _fedpress_options_take_kind(options: Pointer, kind: number, take: Flag): Code;
  _fedpress_options_give_up_after(options: Pointer, ms: bigint): Code;
  _fedpress_options_require_secure_aggregation(options: Pointer, minCohort: number): Code;
  _fedpress_options_require_noise(options: Pointer, multiplier: number): Code;
  _fedpress_options_require_distributed_noise(options: Pointer, multiplier: number): Code;
  _fedpress_options_require_summed_reports(options: Pointer): Code;
  _fedpress_options_set_max_rounds(options: Pointer, rounds: number): Code;
  _fedpress_options_free(options: Pointer): void;

  _fedpress_http_method(call: Pointer): Pointer;
  _fedpress_http_url(call: Pointer): Pointer;
  _fedpress_http_header(call: Pointer, index: number, name: Pointer, value: Pointer): Flag;
  _fedpress_http_body(call: Pointer, bytes: Pointer): Pointer;
  _fedpress_http_timeout_ms(call: Pointer): bigint;
  _fedpress_http_add_header(call: Pointer, name: Pointer, value: Pointer): Code;
  _fedpress_http_set_status(call: Pointer, status: number): Code;
  _fedpress_http_add_body(call: Pointer, data: Pointer, bytes: number): Code;
  _fedpress_http_finish(call: Pointer, code: Code, message: Pointer): void;

  _fedpress_client_pending(
    client: Pointer,
    round: Pointer,
    bytes: Pointer,
    provisional: Pointer,
  ): Flag;
  _fedpress_client_held_version(client: Pointer): bigint;
  _fedpress_client_cancel(client: Pointer): void;
  _fedpress_client_interrupt(client: Pointer): void;

  _fedpress_task_job(task: Pointer): Pointer;
  _fedpress_task_kind(task: Pointer): number;
  _fedpress_task_round(task: Pointer): number;
  _fedpress_task_rounds(task: Pointer): number;
  _fedpress_task_download_bytes(task: Pointer): bigint;
  _fedpress_task_version(task: Pointer): bigint;
  _fedpress_task_resumed(task: Pointer): Flag;
  _fedpress_task_time_left_ms(task: Pointer): bigint;
  _fedpress_task_cancelled(task: Pointer): Flag;
  _fedpress_task_config_json(task: Pointer, json: Pointer): Code;
  _fedpress_task_tensor_count(task: Pointer): number;
  _fedpress_task_tensor_same_as(task: Pointer, index: number): Pointer;
  _fedpress_task_tensor(
    task: Pointer,
    index: number,
    name: Pointer,
    dtype: Pointer,
    shape: Pointer,
    rank: Pointer,
    bytes: Pointer,
    role: Pointer,
  ): Code;
  _fedpress_task_clear_metrics(task: Pointer): void;
  _fedpress_task_set_metric(task: Pointer, name: Pointer, value: number): Code;
  _fedpress_task_provisional(task: Pointer): Flag;
  _fedpress_task_reason(task: Pointer): Pointer;

  _fedpress_published_job(published: Pointer): Pointer;
  _fedpress_published_round(published: Pointer): number;
  _fedpress_published_version(published: Pointer): bigint;
  _fedpress_published_tensor_count(published: Pointer): number;
  _fedpress_published_tensor_same_as(published: Pointer, index: number): Pointer;
  _fedpress_published_tensor: Native["_fedpress_task_tensor"];
  /** It does not wait while the client lives. */
  _fedpress_published_free(published: Pointer): void;

  _fedpress_web_client_new(
    promise: number,
    options: Pointer,
    signs: Flag,
    signsIn: Flag,
    client: Pointer,
  ): void;
  _fedpress_web_next_task(promise: number, client: Pointer, timeoutMs: bigint, task: Pointer): void;
  _fedpress_web_check_in(
    promise: number,
    client: Pointer,
    timeoutMs: bigint,
    task: Pointer,
    comeBackMs: Pointer,
  ): void;
  _fedpress_web_find_model(
    promise: number,
    client: Pointer,
    job: Pointer,
    timeoutMs: bigint,
    published: Pointer,
  ): void;
  _fedpress_web_fetch_published(
    promise: number,
    published: Pointer,
    weights: Pointer,
    timeoutMs: bigint,
  ): void;
  _fedpress_web_discard_pending(promise: number, client: Pointer): void;
  _fedpress_web_fetch(promise: number, task: Pointer, weights: Pointer, timeoutMs: bigint): void;
  _fedpress_web_submit(
    promise: number,
    task: Pointer,
    weights: Pointer,
    examples: bigint,
    timeoutMs: bigint,
    accepted: Pointer,
  ): void;
  _fedpress_web_give_back(promise: number, task: Pointer): void;
  _fedpress_web_free(promise: number, task: Pointer, client: Pointer): void;
}

export default function instantiate(options: { host: object }): Promise<Native>;

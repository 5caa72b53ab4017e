export type { CallOptions } from "./calls.js";
export { type CheckInResult, Client, type ModelOptions, type PendingUpdate } from "./client.js";
export { type ErrorCode, FedpressError } from "./errors.js";
export type { ClientOptions, Progress } from "./options.js";
export type { PublishedModel } from "./published.js";
export type { ConfigValue, Receipt, Report, Task, TaskKind } from "./task.js";
export type { TensorInfo, Values, Weights } from "./tensors.js";

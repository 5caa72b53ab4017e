// The SDK for C, and for languages that reach native code through C. It has the shape of
// fedpress/client.h, whose contracts hold here too. libfedpress-client and libfedpress-edge both
// have all of it.
//
// A function that can fail returns FEDPRESS_OK or a code, and fedpress_last_error() says why. No
// exception leaves these functions. Strings are UTF-8; those passed in are copied, and those handed
// out last as long as their handle.

#ifndef FEDPRESS_C_API_H_
#define FEDPRESS_C_API_H_

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): this is C.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __APPLE__
#pragma GCC visibility push(default)
#endif

typedef enum fedpress_code {
  FEDPRESS_OK = 0,
  FEDPRESS_INVALID_ARGUMENT = 1,
  FEDPRESS_NOT_FOUND = 2,
  FEDPRESS_FAILED_PRECONDITION = 3,
  FEDPRESS_PERMISSION_DENIED = 4,
  FEDPRESS_DATA_LOSS = 5,
  FEDPRESS_IO_ERROR = 6,
  FEDPRESS_UNAVAILABLE = 7,
  FEDPRESS_CANCELLED = 8,
  FEDPRESS_INTERNAL = 9,  // Also when memory runs out.
  FEDPRESS_DEADLINE_EXCEEDED = 10,
  FEDPRESS_UNAUTHENTICATED = 11
} fedpress_code;

typedef enum fedpress_role {
  FEDPRESS_TRAINABLE = 0,
  FEDPRESS_BUFFER = 1,
  FEDPRESS_FROZEN = 2,
  FEDPRESS_LOCAL = 3,
  FEDPRESS_SUM = 4,
  FEDPRESS_PAYLOAD = 5
} fedpress_role;

typedef enum fedpress_kind { FEDPRESS_TRAIN = 0, FEDPRESS_EVALUATE = 1 } fedpress_kind;

#define FEDPRESS_NO_TIMEOUT (-1)  // For any `timeout_ms`.

typedef struct fedpress_options fedpress_options;
typedef struct fedpress_client fedpress_client;
typedef struct fedpress_task fedpress_task;
typedef struct fedpress_published fedpress_published;
typedef struct fedpress_model fedpress_model;
typedef struct fedpress_http_call fedpress_http_call;

// The message of this thread's last failure, valid until its next one.
const char* fedpress_last_error(void);

// Each of these takes NULL too.
void fedpress_options_free(fedpress_options* options);
void fedpress_client_free(fedpress_client* client);
void fedpress_task_free(fedpress_task* task);
void fedpress_published_free(fedpress_published* published);
void fedpress_model_free(fedpress_model* model);

// A model: names for the app's own arrays, which must outlive it. The SDK reads and writes them in
// place. `dtype` is a safetensors name, such as "F32", "BF16" or "I64".

fedpress_code fedpress_model_new(fedpress_model** model);
fedpress_code fedpress_model_add(fedpress_model* model, const char* name, const char* dtype,
                                 const int64_t* shape, size_t rank, void* data, size_t bytes);

// Options: from a file that `fedpress enroll` made or from its text, from PEM text, or without TLS.

fedpress_code fedpress_options_from_file(const char* path, fedpress_options** options);
fedpress_code fedpress_options_from_text(const char* credentials, fedpress_options** options);
fedpress_code fedpress_options_from_pem(const char* server, const char* ca, const char* certificate,
                                        const char* key, fedpress_options** options);
fedpress_code fedpress_options_insecure(const char* server, const char* name,
                                        fedpress_options** options);

fedpress_code fedpress_options_offer_codec(fedpress_options* options, const char* name);
fedpress_code fedpress_options_load_codec(fedpress_options* options, const char* library);
fedpress_code fedpress_options_set_state_dir(fedpress_options* options, const char* path);
fedpress_code fedpress_options_set_first_model(fedpress_options* options, const char* path);
fedpress_code fedpress_options_set_server_name(fedpress_options* options, const char* name);
fedpress_code fedpress_options_set_proxy(fedpress_options* options, const char* url);
fedpress_code fedpress_options_set_attribute(fedpress_options* options, const char* name,
                                             const char* value);

// The job to work for, or "*" for any that the client fits. By default it is the job that the
// server was started with.
fedpress_code fedpress_options_set_job(fedpress_options* options, const char* name);

// By default a client takes FEDPRESS_TRAIN alone.
fedpress_code fedpress_options_take_kind(fedpress_options* options, fedpress_kind kind, bool take);
fedpress_code fedpress_options_give_up_after(fedpress_options* options, int64_t timeout_ms);

// Refuse a job without secure aggregation, or one whose sums may have fewer than `min_cohort`
// updates, where 0 leaves the credentials' number; and one that lets the client add less noise than
// this.
fedpress_code fedpress_options_require_secure_aggregation(fedpress_options* options,
                                                          uint32_t min_cohort);
fedpress_code fedpress_options_require_noise(fedpress_options* options,
                                             double min_noise_multiplier);

// Refuse a job whose server can see a sum with less noise than this; and one that would see the
// client's own metrics.
fedpress_code fedpress_options_require_distributed_noise(fedpress_options* options,
                                                         double min_noise_multiplier);
fedpress_code fedpress_options_require_summed_reports(fedpress_options* options);

// The most updates that the client ever sends, as counted in its state folder. After that it acts
// as if the job were finished.
fedpress_code fedpress_options_set_max_rounds(fedpress_options* options, uint32_t max_rounds);

// Refuses, before any download, a job that does not fit these tensors' names and types.
fedpress_code fedpress_options_expect(fedpress_options* options, const fedpress_model* model);

fedpress_code fedpress_options_on_log(fedpress_options* options,
                                      void (*log)(void* context, bool is_warning,
                                                  const char* message),
                                      void* context);
fedpress_code fedpress_options_on_progress(fedpress_options* options,
                                           void (*progress)(void* context, bool is_upload,
                                                            uint64_t bytes_done,
                                                            uint64_t bytes_total),
                                           void* context);

// With a URL as the server: signs in place of the key, which is then "" or absent from the file. It
// writes the signature and returns its size, or 0 if it cannot sign. Any thread may call it.
#define FEDPRESS_MAX_SIGNATURE_BYTES 2048
typedef size_t (*fedpress_signer)(void* context, const void* message, size_t bytes,
                                  void* signature);
fedpress_code fedpress_options_set_signer(fedpress_options* options, fedpress_signer sign,
                                          void* context);

// Gives a fresh OpenID Connect ID token from the app's own sign-in, whenever the client must enrol.
// It writes the token and returns its size, or 0 if it has none. It is called on the thread that
// called the SDK.
#define FEDPRESS_MAX_ID_TOKEN_BYTES 32768
typedef size_t (*fedpress_id_token_source)(void* context, char* token);
fedpress_code fedpress_options_set_id_token(fedpress_options* options,
                                            fedpress_id_token_source id_token, void* context);

// What the options say that an app's own HTTP client should heed, or "": the PEM text of the
// authorities to trust in place of the system's, the name that the server's certificate must have,
// and a proxy's URL.
const char* fedpress_options_ca(const fedpress_options* options);
const char* fedpress_options_server_name(const fedpress_options* options);
const char* fedpress_options_proxy(const fedpress_options* options);

// With a URL as the server: the app's own HTTP client, as in fedpress/http.h. The edge library
// needs one. `start` is given each call, which the app must finish once, then or later and on any
// thread.
fedpress_code fedpress_options_set_http_client(fedpress_options* options,
                                               void (*start)(void* context,
                                                             fedpress_http_call* call),
                                               void* context);

// A call's request. fedpress_http_header returns false past the last one.
const char* fedpress_http_method(const fedpress_http_call* call);
const char* fedpress_http_url(const fedpress_http_call* call);
bool fedpress_http_header(const fedpress_http_call* call, size_t index, const char** name,
                          const char** value);
const void* fedpress_http_body(const fedpress_http_call* call, size_t* bytes);
int64_t fedpress_http_timeout_ms(const fedpress_http_call* call);

// Its response, in this order. The last fails once the SDK wants no more.
fedpress_code fedpress_http_add_header(fedpress_http_call* call, const char* name,
                                       const char* value);
fedpress_code fedpress_http_set_status(fedpress_http_call* call, int status);
fedpress_code fedpress_http_add_body(fedpress_http_call* call, const void* data, size_t bytes);

bool fedpress_http_cancelled(const fedpress_http_call* call);
fedpress_code fedpress_http_on_cancel(fedpress_http_call* call, void (*abort)(void* context),
                                      void* context);

// Frees the call. `code` is FEDPRESS_OK if a whole response has come, FEDPRESS_UNAUTHENTICATED if
// the server's certificate was refused, and otherwise FEDPRESS_UNAVAILABLE. `message` may be NULL.
void fedpress_http_finish(fedpress_http_call* call, fedpress_code code, const char* message);

// The client. The options may be freed once it is made.

fedpress_code fedpress_client_new(const fedpress_options* options, fedpress_client** client);

// Waits for work. `*task` is NULL once the job is finished.
fedpress_code fedpress_client_next_task(fedpress_client* client, int64_t timeout_ms,
                                        fedpress_task** task);

// Asks once. Without a task, `*come_back_ms` says when to ask again, or is -1 if the job is
// finished.
fedpress_code fedpress_client_check_in(fedpress_client* client, int64_t timeout_ms,
                                       fedpress_task** task, int64_t* come_back_ms);

// Asks for the published model of `job`, or with NULL of the client's own. Fails with
// FEDPRESS_NOT_FOUND if there is none, and FEDPRESS_UNAUTHENTICATED if its signature does not hold.
fedpress_code fedpress_client_find_model(fedpress_client* client, const char* job,
                                         int64_t timeout_ms, fedpress_published** published);

// Whether an update waits to be delivered. Any of the outputs may be NULL.
bool fedpress_client_pending(const fedpress_client* client, uint32_t* round, uint64_t* bytes,
                             bool* provisional);
fedpress_code fedpress_client_discard_pending(fedpress_client* client);
uint64_t fedpress_client_held_version(const fedpress_client* client);  // 0 if it holds no model.

// Thread-safe. The first ends every call from now on, and the second only the one under way.
void fedpress_client_cancel(fedpress_client* client);
void fedpress_client_interrupt(fedpress_client* client);

// A task. Functions that return no code need a task that is not NULL.

const char* fedpress_task_job(const fedpress_task* task);  // "" if the client has named no job.
fedpress_kind fedpress_task_kind(const fedpress_task* task);
uint32_t fedpress_task_round(const fedpress_task* task);
uint32_t fedpress_task_rounds(const fedpress_task* task);
uint64_t fedpress_task_download_bytes(const fedpress_task* task);
uint64_t fedpress_task_version(const fedpress_task* task);
bool fedpress_task_resumed(const fedpress_task* task);
int64_t fedpress_task_time_left_ms(const fedpress_task* task);  // Thread-safe.
bool fedpress_task_cancelled(const fedpress_task* task);        // Thread-safe.

fedpress_code fedpress_task_config_boolean(const fedpress_task* task, const char* key, bool* value);
fedpress_code fedpress_task_config_integer(const fedpress_task* task, const char* key,
                                           int64_t* value);
fedpress_code fedpress_task_config_number(const fedpress_task* task, const char* key,
                                          double* value);
fedpress_code fedpress_task_config_text(const fedpress_task* task, const char* key,
                                        const char** value);

// The whole config as a JSON object. A number that is not finite is null there.
fedpress_code fedpress_task_config_json(fedpress_task* task, const char** json);

// The job's tensors, in order of name. Any of the outputs may be NULL.
size_t fedpress_task_tensor_count(const fedpress_task* task);
fedpress_code fedpress_task_tensor(const fedpress_task* task, size_t index, const char** name,
                                   const char** dtype, const int64_t** shape, size_t* rank,
                                   size_t* bytes, fedpress_role* role);

// If that tensor is only another name for one that is tied to it, that one's name; otherwise "". A
// model may leave either out, or give both the same array.
const char* fedpress_task_tensor_same_as(const fedpress_task* task, size_t index);

fedpress_code fedpress_task_fetch(fedpress_task* task, fedpress_model* weights, int64_t timeout_ms);

// Sets a metric to go with the update. They stay set after a submit that has failed.
fedpress_code fedpress_task_set_metric(fedpress_task* task, const char* name, double value);
void fedpress_task_clear_metrics(fedpress_task* task);

// Being too late is no failure: `*accepted` is false, and fedpress_task_reason() says so. For
// FEDPRESS_EVALUATE, `weights` may be NULL.
fedpress_code fedpress_task_submit(fedpress_task* task, const fedpress_model* weights,
                                   int64_t examples, int64_t timeout_ms, bool* accepted);

// Whether the receipt is a relay's. The SDK then keeps the update until the next check-in.
bool fedpress_task_provisional(const fedpress_task* task);
const char* fedpress_task_reason(const fedpress_task* task);

// Fails with FEDPRESS_FAILED_PRECONDITION if the server may already have the task's update.
fedpress_code fedpress_task_give_back(fedpress_task* task);

// A published model. The functions are like a task's. The round is that whose result it is; it and
// the version may move on with a fetch.

const char* fedpress_published_job(const fedpress_published* published);
uint32_t fedpress_published_round(const fedpress_published* published);
uint64_t fedpress_published_version(const fedpress_published* published);

size_t fedpress_published_tensor_count(const fedpress_published* published);
fedpress_code fedpress_published_tensor(const fedpress_published* published, size_t index,
                                        const char** name, const char** dtype,
                                        const int64_t** shape, size_t* rank, size_t* bytes,
                                        fedpress_role* role);
const char* fedpress_published_tensor_same_as(const fedpress_published* published, size_t index);

fedpress_code fedpress_published_fetch(fedpress_published* published, fedpress_model* weights,
                                       int64_t timeout_ms);

#ifdef __APPLE__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

// NOLINTEND(readability-identifier-naming, performance-enum-size)

#endif  // FEDPRESS_C_API_H_

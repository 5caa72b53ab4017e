#include "fedpress/c_api.h"

#include <algorithm>

#include "client/bindings/c/guard.h"
#include "client/bindings/credentials.h"
#include "core/config_json.h"
#include "core/errors.h"
#include "core/file.h"
#include "core/text.h"
#include "fedpress/client.h"

// These names are C's, and pointers of any depth are compared with NULL.
// NOLINTBEGIN(readability-identifier-naming, bugprone-multi-level-implicit-pointer-conversion)

struct fedpress_model : fedpress::Model {};

struct fedpress_client {
  fedpress::Client client;
};

struct fedpress_task {
  fedpress::Task task;
  fedpress::Report report;
  std::string reason;
  std::string config_json;
  bool provisional = false;
};

struct fedpress_published : fedpress::PublishedModel {};

namespace {

using fedpress::InvalidArgument;
using fedpress::Result;
using fedpress::Status;
using fedpress::internal::Do;
using fedpress::internal::Guarded;

static_assert(FEDPRESS_DEADLINE_EXCEEDED ==
              static_cast<int>(fedpress::StatusCode::kDeadlineExceeded));
static_assert(FEDPRESS_PAYLOAD == static_cast<int>(fedpress::Role::kPayload));

template <typename T>
Status Give(Result<T> result, T* out) {
  ASSIGN_OR_RETURN(*out, std::move(result));
  return {};
}

template <typename T>
void GiveIfWanted(T value, T* out) {
  if (out != nullptr) *out = value;
}

fedpress::Timeout ToTimeout(int64_t milliseconds) {
  return milliseconds < 0 ? fedpress::Timeout() : std::chrono::milliseconds(milliseconds);
}

// On Windows, main's arguments are in an older code page unless the app asks for UTF-8.
Result<fedpress::Path> ToPath(std::string_view text) {
  constexpr bool kPathsAreText = sizeof(fedpress::Path::value_type) > 1;
  if (kPathsAreText && fedpress::FindInvalidUtf8(text) != std::string_view::npos)
    return InvalidArgument("expected a path in UTF-8, got {}", fedpress::Quoted(text));
  return fedpress::PathFromUtf8(text);
}

fedpress_task* Wrap(std::optional<fedpress::Task> task) {
  return task ? new fedpress_task{*std::move(task)} : nullptr;
}

Status Describe(const std::vector<fedpress::TensorInfo>& tensors, size_t index, const char** name,
                const char** dtype, const int64_t** shape, size_t* rank, size_t* bytes,
                fedpress_role* role) {
  if (index >= tensors.size())
    return InvalidArgument("expected an index below {}, got {}", tensors.size(), index);
  const fedpress::TensorInfo& info = tensors[index];
  GiveIfWanted(info.name.c_str(), name);
  GiveIfWanted(info.type.dtype_name().c_str(), dtype);
  GiveIfWanted(info.type.shape().data(), shape);
  GiveIfWanted(info.type.shape().size(), rank);
  GiveIfWanted<size_t>(std::min<uint64_t>(info.type.bytes(), SIZE_MAX), bytes);
  GiveIfWanted(static_cast<fedpress_role>(info.role), role);
  return {};
}

const char* SameAs(const std::vector<fedpress::TensorInfo>& tensors, size_t index) {
  return index < tensors.size() ? tensors[index].same_as.c_str() : "";
}

}  // namespace

const char* fedpress_last_error() { return fedpress::internal::last_error.data(); }

void fedpress_options_free(fedpress_options* options) { delete options; }
void fedpress_client_free(fedpress_client* client) { delete client; }
void fedpress_task_free(fedpress_task* task) { delete task; }
void fedpress_published_free(fedpress_published* published) { delete published; }
void fedpress_model_free(fedpress_model* model) { delete model; }

fedpress_code fedpress_model_new(fedpress_model** model) {
  return Do({model}, [&] { *model = new fedpress_model(); });
}

fedpress_code fedpress_model_add(fedpress_model* model, const char* name, const char* dtype,
                                 const int64_t* shape, size_t rank, void* data, size_t bytes) {
  return Guarded({model, name, dtype}, [&]() -> Status {
    const std::string quoted = fedpress::Quoted(name);
    if ((shape == nullptr && rank > 0) || (data == nullptr && bytes > 0)) {
      return InvalidArgument("tensor {}: its shape or data is NULL", quoted);
    }
    ASSIGN_OR_RETURN(auto type,
                     Within(fedpress::TensorType::Named(dtype, {shape, shape + rank}, bytes),
                            "tensor {}", quoted));
    ASSIGN_OR_RETURN(auto tensor, fedpress::Tensor::Borrow(std::move(type),
                                                           {static_cast<std::byte*>(data), bytes}));
    if (model->tensors.emplace(name, std::move(tensor)).second) return {};
    return InvalidArgument("the model has a tensor {} already", quoted);
  });
}

fedpress_code fedpress_options_from_file(const char* path, fedpress_options** options) {
  return Guarded({path, options}, [&]() -> Status {
    ASSIGN_OR_RETURN(const fedpress::Path file, ToPath(path));
    ASSIGN_OR_RETURN(fedpress::ClientOptions read, fedpress::ReadCredentials(file));
    *options = new fedpress_options{std::move(read)};
    return {};
  });
}

fedpress_code fedpress_options_from_text(const char* credentials, fedpress_options** options) {
  return Guarded({credentials, options}, [&]() -> Status {
    ASSIGN_OR_RETURN(fedpress::ClientOptions read, fedpress::ParseCredentials(credentials));
    *options = new fedpress_options{std::move(read)};
    return {};
  });
}

fedpress_code fedpress_options_from_pem(const char* server, const char* ca, const char* certificate,
                                        const char* key, fedpress_options** options) {
  return Do({server, ca, certificate, key, options}, [&] {
    *options =
        new fedpress_options{{.server = server, .ca = ca, .certificate = certificate, .key = key}};
  });
}

fedpress_code fedpress_options_insecure(const char* server, const char* name,
                                        fedpress_options** options) {
  return Do({server, name, options}, [&] {
    *options = new fedpress_options{{.server = server, .insecure = true, .name = name}};
  });
}

fedpress_code fedpress_options_offer_codec(fedpress_options* options, const char* name) {
  return Do({options, name}, [&] { options->codecs.emplace_back(name); });
}

fedpress_code fedpress_options_load_codec(fedpress_options* options, const char* library) {
  return Guarded({options, library}, [&]() -> Status {
    ASSIGN_OR_RETURN(const fedpress::Path file, ToPath(library));
    return options->registry.Load(file);
  });
}

fedpress_code fedpress_options_set_state_dir(fedpress_options* options, const char* path) {
  return Guarded({options, path}, [&] { return Give(ToPath(path), &options->state_dir); });
}

fedpress_code fedpress_options_set_first_model(fedpress_options* options, const char* path) {
  return Guarded({options, path}, [&] { return Give(ToPath(path), &options->first_model); });
}

fedpress_code fedpress_options_set_server_name(fedpress_options* options, const char* name) {
  return Do({options, name}, [&] { options->server_name = name; });
}

fedpress_code fedpress_options_set_job(fedpress_options* options, const char* name) {
  return Do({options, name}, [&] { options->job = name; });
}

fedpress_code fedpress_options_set_attribute(fedpress_options* options, const char* name,
                                             const char* value) {
  return Do({options, name, value}, [&] { options->attributes[name] = value; });
}

fedpress_code fedpress_options_require_secure_aggregation(fedpress_options* options,
                                                          uint32_t min_cohort) {
  return Do({options}, [&] {
    options->require_secure_aggregation = true;
    if (min_cohort > 0) options->min_cohort = min_cohort;
  });
}

fedpress_code fedpress_options_require_noise(fedpress_options* options,
                                             double min_noise_multiplier) {
  return Do({options}, [&] { options->min_noise_multiplier = min_noise_multiplier; });
}

fedpress_code fedpress_options_require_distributed_noise(fedpress_options* options,
                                                         double min_noise_multiplier) {
  return Do({options}, [&] { options->min_distributed_noise = min_noise_multiplier; });
}

fedpress_code fedpress_options_require_summed_reports(fedpress_options* options) {
  return Do({options}, [&] { options->require_summed_reports = true; });
}

fedpress_code fedpress_options_set_max_rounds(fedpress_options* options, uint32_t max_rounds) {
  return Do({options}, [&] { options->max_rounds = max_rounds; });
}

fedpress_code fedpress_options_take_kind(fedpress_options* options, fedpress_kind kind, bool take) {
  return Do({options}, [&] {
    std::erase(options->kinds, static_cast<fedpress::TaskKind>(kind));
    if (take) options->kinds.push_back(static_cast<fedpress::TaskKind>(kind));
  });
}

fedpress_code fedpress_options_set_proxy(fedpress_options* options, const char* url) {
  return Do({options, url}, [&] { options->proxy = url; });
}

fedpress_code fedpress_options_give_up_after(fedpress_options* options, int64_t timeout_ms) {
  return Do({options}, [&] { options->give_up_after = ToTimeout(timeout_ms); });
}

fedpress_code fedpress_options_expect(fedpress_options* options, const fedpress_model* model) {
  return Do({options, model}, [&] {
    for (const auto& [name, tensor] : model->tensors)
      options->expected_tensors.insert_or_assign(name, tensor.type());
  });
}

fedpress_code fedpress_options_on_log(fedpress_options* options,
                                      void (*log)(void* context, bool is_warning,
                                                  const char* message),
                                      void* context) {
  return Do({options}, [&] {
    options->log = [=](fedpress::LogLevel level, std::string_view message) {
      if (log != nullptr)
        log(context, level == fedpress::LogLevel::kWarning, std::string(message).c_str());
    };
  });
}

fedpress_code fedpress_options_on_progress(fedpress_options* options,
                                           void (*progress)(void* context, bool is_upload,
                                                            uint64_t bytes_done,
                                                            uint64_t bytes_total),
                                           void* context) {
  return Do({options}, [&] {
    options->progress = [=](const fedpress::Progress& now) {
      if (progress != nullptr)
        progress(context, now.direction == fedpress::Direction::kUpload, now.bytes_done,
                 now.bytes_total);
    };
  });
}

fedpress_code fedpress_client_new(const fedpress_options* options, fedpress_client** client) {
  return Guarded({options, client}, [&]() -> Status {
    ASSIGN_OR_RETURN(fedpress::Client created, fedpress::Client::Create(*options));
    *client = new fedpress_client{std::move(created)};
    return {};
  });
}

fedpress_code fedpress_client_next_task(fedpress_client* client, int64_t timeout_ms,
                                        fedpress_task** task) {
  return Guarded({client, task}, [&]() -> Status {
    *task = nullptr;
    ASSIGN_OR_RETURN(auto next, client->client.NextTask(ToTimeout(timeout_ms)));
    *task = Wrap(std::move(next));
    return {};
  });
}

fedpress_code fedpress_client_check_in(fedpress_client* client, int64_t timeout_ms,
                                       fedpress_task** task, int64_t* come_back_ms) {
  return Guarded({client, task, come_back_ms}, [&]() -> Status {
    *task = nullptr;
    ASSIGN_OR_RETURN(fedpress::CheckInResult answer, client->client.CheckIn(ToTimeout(timeout_ms)));
    *task = Wrap(std::move(answer.task));
    *come_back_ms = answer.finished ? -1 : answer.come_back_after.count();
    return {};
  });
}

fedpress_code fedpress_client_find_model(fedpress_client* client, const char* job,
                                         int64_t timeout_ms, fedpress_published** published) {
  return Guarded({client, published}, [&]() -> Status {
    *published = nullptr;
    ASSIGN_OR_RETURN(fedpress::PublishedModel found,
                     client->client.FindModel(job != nullptr ? job : "", ToTimeout(timeout_ms)));
    *published = new fedpress_published{std::move(found)};
    return {};
  });
}

bool fedpress_client_pending(const fedpress_client* client, uint32_t* round, uint64_t* bytes,
                             bool* provisional) {
  const std::optional<fedpress::PendingUpdate> pending =
      client != nullptr ? client->client.pending() : std::nullopt;
  if (!pending) return false;
  GiveIfWanted(pending->round, round);
  GiveIfWanted(pending->bytes, bytes);
  GiveIfWanted(pending->provisional, provisional);
  return true;
}

fedpress_code fedpress_client_discard_pending(fedpress_client* client) {
  return Guarded({client}, [&] { return client->client.DiscardPending(); });
}

uint64_t fedpress_client_held_version(const fedpress_client* client) {
  return client != nullptr ? client->client.held_version().value_or(0) : 0;
}

void fedpress_client_interrupt(fedpress_client* client) {
  if (client != nullptr) client->client.Interrupt();
}

void fedpress_client_cancel(fedpress_client* client) {
  if (client != nullptr) client->client.Cancel();
}

const char* fedpress_task_job(const fedpress_task* task) { return task->task.job().c_str(); }
fedpress_kind fedpress_task_kind(const fedpress_task* task) {
  return static_cast<fedpress_kind>(task->task.kind());
}
uint32_t fedpress_task_round(const fedpress_task* task) { return task->task.round(); }
uint32_t fedpress_task_rounds(const fedpress_task* task) { return task->task.rounds(); }
uint64_t fedpress_task_download_bytes(const fedpress_task* task) {
  return task->task.download_bytes();
}
int64_t fedpress_task_time_left_ms(const fedpress_task* task) {
  return task->task.time_left().count();
}
uint64_t fedpress_task_version(const fedpress_task* task) { return task->task.version(); }
bool fedpress_task_resumed(const fedpress_task* task) { return task->task.resumed(); }
bool fedpress_task_cancelled(const fedpress_task* task) { return task->task.cancelled(); }
size_t fedpress_task_tensor_count(const fedpress_task* task) { return task->task.tensors().size(); }
const char* fedpress_task_reason(const fedpress_task* task) { return task->reason.c_str(); }

fedpress_code fedpress_task_config_boolean(const fedpress_task* task, const char* key,
                                           bool* value) {
  return Guarded({task, key, value}, [&] { return Give(task->task.config().Boolean(key), value); });
}

fedpress_code fedpress_task_config_integer(const fedpress_task* task, const char* key,
                                           int64_t* value) {
  return Guarded({task, key, value}, [&] { return Give(task->task.config().Integer(key), value); });
}

fedpress_code fedpress_task_config_number(const fedpress_task* task, const char* key,
                                          double* value) {
  return Guarded({task, key, value}, [&] { return Give(task->task.config().Number(key), value); });
}

fedpress_code fedpress_task_config_text(const fedpress_task* task, const char* key,
                                        const char** value) {
  return Guarded({task, key, value}, [&]() -> Status {
    RETURN_IF_ERROR(task->task.config().Text(key).status());
    *value = std::get<std::string>(task->task.config().Find(key)->value).c_str();
    return {};
  });
}

fedpress_code fedpress_task_config_json(fedpress_task* task, const char** json) {
  return Do({task, json}, [&] {
    if (task->config_json.empty()) task->config_json = fedpress::ToJson(task->task.config());
    *json = task->config_json.c_str();
  });
}

fedpress_code fedpress_task_tensor(const fedpress_task* task, size_t index, const char** name,
                                   const char** dtype, const int64_t** shape, size_t* rank,
                                   size_t* bytes, fedpress_role* role) {
  return Guarded({task}, [&] {
    return Describe(task->task.tensors(), index, name, dtype, shape, rank, bytes, role);
  });
}

const char* fedpress_task_tensor_same_as(const fedpress_task* task, size_t index) {
  return SameAs(task->task.tensors(), index);
}

fedpress_code fedpress_task_fetch(fedpress_task* task, fedpress_model* weights,
                                  int64_t timeout_ms) {
  return Guarded({task, weights},
                 [&] { return task->task.FetchInto(*weights, ToTimeout(timeout_ms)); });
}

fedpress_code fedpress_task_set_metric(fedpress_task* task, const char* name, double value) {
  return Do({task, name}, [&] { task->report.metrics[name] = value; });
}

void fedpress_task_clear_metrics(fedpress_task* task) { task->report.metrics.clear(); }

bool fedpress_task_provisional(const fedpress_task* task) { return task->provisional; }

fedpress_code fedpress_task_submit(fedpress_task* task, const fedpress_model* weights,
                                   int64_t examples, int64_t timeout_ms, bool* accepted) {
  return Guarded({task, accepted}, [&]() -> Status {
    task->report.examples = examples;
    ASSIGN_OR_RETURN(fedpress::Receipt receipt,
                     weights == nullptr
                         ? task->task.Submit(task->report, ToTimeout(timeout_ms))
                         : task->task.Submit(*weights, task->report, ToTimeout(timeout_ms)));
    *accepted = receipt.accepted;
    task->provisional = receipt.provisional;
    task->reason = std::move(receipt.reason);
    return {};
  });
}

fedpress_code fedpress_task_give_back(fedpress_task* task) {
  return Guarded({task}, [&] { return task->task.TryGiveBack(); });
}

const char* fedpress_published_job(const fedpress_published* published) {
  return published->job().c_str();
}
uint32_t fedpress_published_round(const fedpress_published* published) {
  return published->round();
}
uint64_t fedpress_published_version(const fedpress_published* published) {
  return published->version();
}
size_t fedpress_published_tensor_count(const fedpress_published* published) {
  return published->tensors().size();
}

fedpress_code fedpress_published_tensor(const fedpress_published* published, size_t index,
                                        const char** name, const char** dtype,
                                        const int64_t** shape, size_t* rank, size_t* bytes,
                                        fedpress_role* role) {
  return Guarded({published}, [&] {
    return Describe(published->tensors(), index, name, dtype, shape, rank, bytes, role);
  });
}

const char* fedpress_published_tensor_same_as(const fedpress_published* published, size_t index) {
  return SameAs(published->tensors(), index);
}

fedpress_code fedpress_published_fetch(fedpress_published* published, fedpress_model* weights,
                                       int64_t timeout_ms) {
  return Guarded({published, weights},
                 [&] { return published->FetchInto(*weights, ToTimeout(timeout_ms)); });
}

// NOLINTEND(readability-identifier-naming, bugprone-multi-level-implicit-pointer-conversion)

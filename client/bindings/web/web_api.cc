// What JavaScript needs beside the C API: its calls that wait, each on a fiber; and its callbacks.

#include <cstdint>
#include <functional>
#include <utility>

#include "core/platform/fiber.h"
#include "fedpress/c_api.h"

namespace {

using fedpress::AskHost;
using fedpress::CallHost;

// The host reads the last error before any other fiber runs.
void Start(int promise, std::function<fedpress_code()> call) {
  fedpress::StartFiber([promise, call = std::move(call)] { CallHost("settle", promise, call()); });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): JavaScript calls these.
extern "C" {

void fedpress_web_client_new(int promise, fedpress_options* options, bool signs, bool signs_in,
                             fedpress_client** client) {
  const auto request = [](void*, fedpress_http_call* call) {
    CallHost("request", call);
    fedpress_http_on_cancel(call, [](void* ended) { CallHost("abortRequest", ended); }, call);
  };
  const auto log = [](void*, bool is_warning, const char* text) {
    CallHost("log", is_warning, text);
  };
  const auto progress = [](void*, bool is_upload, uint64_t done, uint64_t total) {
    CallHost("progress", is_upload, done, total);
  };
  const fedpress_signer sign = [](void*, const void* message, size_t bytes, void* signature) {
    return static_cast<size_t>(
        AskHost("sign", message, bytes, signature, FEDPRESS_MAX_SIGNATURE_BYTES));
  };
  const fedpress_id_token_source id_token = [](void*, char* token) {
    return static_cast<size_t>(AskHost("idToken", token, FEDPRESS_MAX_ID_TOKEN_BYTES));
  };
  fedpress_options_set_http_client(options, request, nullptr);
  fedpress_options_on_log(options, log, nullptr);
  fedpress_options_on_progress(options, progress, nullptr);
  fedpress_options_set_signer(options, signs ? sign : nullptr, nullptr);
  fedpress_options_set_id_token(options, signs_in ? id_token : nullptr, nullptr);
  Start(promise, [=] { return fedpress_client_new(options, client); });
}

void fedpress_web_next_task(int promise, fedpress_client* client, int64_t timeout_ms,
                            fedpress_task** task) {
  Start(promise, [=] { return fedpress_client_next_task(client, timeout_ms, task); });
}

void fedpress_web_check_in(int promise, fedpress_client* client, int64_t timeout_ms,
                           fedpress_task** task, int64_t* come_back_ms) {
  Start(promise, [=] { return fedpress_client_check_in(client, timeout_ms, task, come_back_ms); });
}

void fedpress_web_find_model(int promise, fedpress_client* client, const char* job,
                             int64_t timeout_ms, fedpress_published** published) {
  Start(promise, [=] { return fedpress_client_find_model(client, job, timeout_ms, published); });
}

void fedpress_web_fetch_published(int promise, fedpress_published* published,
                                  fedpress_model* weights, int64_t timeout_ms) {
  Start(promise, [=] { return fedpress_published_fetch(published, weights, timeout_ms); });
}

void fedpress_web_discard_pending(int promise, fedpress_client* client) {
  Start(promise, [=] { return fedpress_client_discard_pending(client); });
}

void fedpress_web_fetch(int promise, fedpress_task* task, fedpress_model* weights,
                        int64_t timeout_ms) {
  Start(promise, [=] { return fedpress_task_fetch(task, weights, timeout_ms); });
}

void fedpress_web_submit(int promise, fedpress_task* task, const fedpress_model* weights,
                         int64_t examples, int64_t timeout_ms, bool* accepted) {
  Start(promise,
        [=] { return fedpress_task_submit(task, weights, examples, timeout_ms, accepted); });
}

void fedpress_web_give_back(int promise, fedpress_task* task) {
  Start(promise, [=] { return fedpress_task_give_back(task); });
}

// Either may be null.
void fedpress_web_free(int promise, fedpress_task* task, fedpress_client* client) {
  Start(promise, [=] {
    fedpress_task_free(task);
    fedpress_client_free(client);
    return FEDPRESS_OK;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

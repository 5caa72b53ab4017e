// Calls every function of the C SDK, as the only client of the job in test_apps.py.
//
// Usage: c_client CREDENTIALS PROXY PLUGIN SERVER CA CERTIFICATE KEY
// The server can be reached only through the proxy, and under the name "localhost".

#include <string.h>

#include "expect.h"
#include "fedpress/c_api.h"

#define OK(call) EXPECT((call) == FEDPRESS_OK || !fprintf(stderr, "%s\n", fedpress_last_error()))

enum { kRows = 40, kColumns = 50, kValues = kRows * kColumns, kTimeoutMs = 60000 };

struct Heard {
  int messages;
  uint64_t bytes_done[2];  // Down and up.
};

static float w[kValues];
static int64_t count;

static void OnLog(void* context, bool is_warning, const char* message) {
  fprintf(stderr, "%s: %s\n", is_warning ? "warning" : "info", message);
  ((struct Heard*)context)->messages += *message != 0;
}

static void OnProgress(void* context, bool is_upload, uint64_t done, uint64_t total) {
  EXPECT(done <= total);
  ((struct Heard*)context)->bytes_done[is_upload] = done;
}

static fedpress_model* MakeModel(int64_t rows) {
  const int64_t shape[] = {rows, kValues / rows};
  fedpress_model* model = NULL;
  OK(fedpress_model_new(&model));
  OK(fedpress_model_add(model, "w", "F32", shape, 2, w, sizeof(w)));
  OK(fedpress_model_add(model, "count", "I64", NULL, 0, &count, sizeof(count)));
  return model;
}

static fedpress_options* Complete(fedpress_options* options, char** argv) {
  OK(fedpress_options_set_proxy(options, argv[2]));
  OK(fedpress_options_set_server_name(options, "localhost"));
  OK(fedpress_options_set_attribute(options, "region", "eu"));
  OK(fedpress_options_load_codec(options, argv[3]));
  OK(fedpress_options_offer_codec(options, "sign"));
  return options;
}

static fedpress_options* FromFile(char** argv) {
  fedpress_options* options = NULL;
  OK(fedpress_options_from_file(argv[1], &options));
  return Complete(options, argv);
}

// What a new client's first call ends with. Frees the options.
static fedpress_code FirstOutcome(fedpress_options* options, int64_t timeout_ms) {
  fedpress_client* client = NULL;
  fedpress_task* task = NULL;
  OK(fedpress_client_new(options, &client));
  fedpress_options_free(options);
  const fedpress_code code = fedpress_client_next_task(client, timeout_ms, &task);
  EXPECT(task == NULL && strlen(fedpress_last_error()) > 0);
  fedpress_client_free(client);
  return code;
}

static void CheckFailures(char** argv) {
  struct Heard heard = {0};
  fedpress_options* options = NULL;
  EXPECT(fedpress_options_from_file("absent.toml", &options) == FEDPRESS_NOT_FOUND);
  OK(fedpress_options_insecure(argv[4], "a", &options));
  EXPECT(FirstOutcome(options, 50) == FEDPRESS_DEADLINE_EXCEEDED);
  OK(fedpress_options_insecure(argv[4], "a", &options));
  OK(fedpress_options_give_up_after(options, 300));
  OK(fedpress_options_on_log(options, OnLog, &heard));
  EXPECT(FirstOutcome(options, FEDPRESS_NO_TIMEOUT) == FEDPRESS_UNAVAILABLE);
  EXPECT(heard.messages > 0);

  OK(fedpress_options_require_secure_aggregation(options = FromFile(argv), 2));
  EXPECT(FirstOutcome(options, kTimeoutMs) == FEDPRESS_FAILED_PRECONDITION);
  OK(fedpress_options_require_noise(options = FromFile(argv), 1.0));
  EXPECT(FirstOutcome(options, kTimeoutMs) == FEDPRESS_FAILED_PRECONDITION);
  fedpress_model* other = MakeModel(kColumns);
  OK(fedpress_options_expect(options = FromFile(argv), other));
  EXPECT(FirstOutcome(options, kTimeoutMs) == FEDPRESS_FAILED_PRECONDITION);
  fedpress_model_free(other);
}

static void CheckOffer(const fedpress_task* task) {
  EXPECT(fedpress_task_rounds(task) == 2 && !fedpress_task_cancelled(task));
  EXPECT(fedpress_task_download_bytes(task) >= sizeof(w));
  EXPECT(fedpress_task_time_left_ms(task) > 0 && fedpress_task_time_left_ms(task) <= 600000);

  bool shuffle = false;
  int64_t steps = 0;
  const char* text = NULL;
  OK(fedpress_task_config_boolean(task, "shuffle", &shuffle));
  OK(fedpress_task_config_integer(task, "steps", &steps));
  OK(fedpress_task_config_text(task, "town", &text));
  EXPECT(shuffle && steps == 3 && strcmp(text, "Zürich") == 0);
  EXPECT(fedpress_task_config_text(task, "absent", &text) == FEDPRESS_NOT_FOUND);

  const char* dtype = NULL;
  const int64_t* shape = NULL;
  size_t rank = 0;
  size_t bytes = 0;
  fedpress_role role = FEDPRESS_LOCAL;
  EXPECT(fedpress_task_tensor_count(task) == 4);
  OK(fedpress_task_tensor(task, 0, NULL, NULL, NULL, NULL, NULL, &role));
  EXPECT(role == FEDPRESS_FROZEN);
  OK(fedpress_task_tensor(task, 1, NULL, NULL, NULL, NULL, NULL, &role));
  EXPECT(role == FEDPRESS_BUFFER);
  OK(fedpress_task_tensor(task, 2, &text, &dtype, &shape, &rank, &bytes, &role));
  EXPECT(strcmp(text, "w") == 0 && strcmp(dtype, "F32") == 0 && role == FEDPRESS_TRAINABLE);
  EXPECT(rank == 2 && shape[0] == kRows && shape[1] == kColumns && bytes == sizeof(w));
}

static void Work(fedpress_task* task, fedpress_model* model) {
  bool accepted = false;
  OK(fedpress_task_fetch(task, model, kTimeoutMs));
  OK(fedpress_task_set_metric(task, "first", w[0]));
  if (fedpress_task_kind(task) == FEDPRESS_EVALUATE) {
    OK(fedpress_task_submit(task, NULL, 5, kTimeoutMs, &accepted));
  } else {
    double rate = 0;
    OK(fedpress_task_config_number(task, "rate", &rate));
    for (int i = 0; i < kValues; ++i) w[i] += (float)(i % 3 == 0 ? rate : -rate);
    count += fedpress_task_round(task);
    EXPECT(fedpress_task_submit(task, model, -1, kTimeoutMs, &accepted) ==
           FEDPRESS_INVALID_ARGUMENT);
    OK(fedpress_task_submit(task, model, 10, kTimeoutMs, &accepted));
  }
  EXPECT(accepted && !fedpress_task_provisional(task) && *fedpress_task_reason(task) == 0);
}

int main(int argc, char** argv) {
  EXPECT(argc == 8);
  CheckFailures(argv);

  struct Heard heard = {0};
  fedpress_model* model = MakeModel(kRows);
  fedpress_options* options = NULL;
  fedpress_client* client = NULL;
  OK(fedpress_options_from_pem(argv[4], argv[5], argv[6], argv[7], &options));
  OK(fedpress_options_expect(Complete(options, argv), model));
  OK(fedpress_options_set_state_dir(options, "device"));
  OK(fedpress_options_take_kind(options, FEDPRESS_EVALUATE, true));
  OK(fedpress_options_on_progress(options, OnProgress, &heard));
  OK(fedpress_client_new(options, &client));
  fedpress_options_free(options);
  fedpress_client_interrupt(client);  // No call is under way, so none ends.

  fedpress_task* task = NULL;
  OK(fedpress_client_next_task(client, kTimeoutMs, &task));
  CheckOffer(task);
  OK(fedpress_task_give_back(task));
  EXPECT(fedpress_task_cancelled(task));
  fedpress_task_free(task);
  while (true) {
    OK(fedpress_client_next_task(client, kTimeoutMs, &task));
    if (task == NULL) break;
    Work(task, model);
    fedpress_task_free(task);
  }
  EXPECT(heard.bytes_done[0] >= sizeof(w) && heard.bytes_done[1] >= kValues / 8);

  int64_t come_back_ms = 0;
  OK(fedpress_client_check_in(client, kTimeoutMs, &task, &come_back_ms));
  EXPECT(task == NULL && come_back_ms == -1);
  fedpress_client_cancel(client);
  EXPECT(fedpress_client_next_task(client, kTimeoutMs, &task) == FEDPRESS_CANCELLED);
  fedpress_client_free(client);
  fedpress_model_free(model);
  return 0;
}

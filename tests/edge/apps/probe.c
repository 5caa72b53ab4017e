// Trains any model, as probe.js and Probe.java do, and prints a line for each task: its round,
// whether it is resumed, the bytes to download, and the FNV-1a hash of the weights.
//
// usage: probe CREDENTIALS STATE_DIR STEP ROUND_TO_DIE_IN

#include <stdio.h>
#include <stdlib.h>

#include "curl_http.h"
#include "fedpress/c_api.h"

enum { kMostTensors = 64 };

typedef struct Tensor {
  unsigned char* data;
  size_t bytes;
  fedpress_role role;
} Tensor;

static void Check(fedpress_code code) {
  if (code == FEDPRESS_OK) return;
  fprintf(stderr, "%s\n", fedpress_last_error());
  exit(1);
}

static void Log(void* context, bool is_warning, const char* message) {
  if (is_warning) fprintf(context, "warning: %s\n", message);
}

static void DoTask(fedpress_task* task, int step, uint32_t round_to_die_in) {
  const size_t count = fedpress_task_tensor_count(task);
  if (count > kMostTensors) abort();
  Tensor tensors[kMostTensors];
  fedpress_model* weights = NULL;
  Check(fedpress_model_new(&weights));
  for (size_t t = 0; t < count; ++t) {
    const char* name = NULL;
    const char* dtype = NULL;
    const int64_t* shape = NULL;
    size_t rank = 0;
    Tensor* tensor = &tensors[t];
    Check(
        fedpress_task_tensor(task, t, &name, &dtype, &shape, &rank, &tensor->bytes, &tensor->role));
    tensor->data = calloc(tensor->bytes, 1);
    Check(fedpress_model_add(weights, name, dtype, shape, rank, tensor->data, tensor->bytes));
  }
  Check(fedpress_task_fetch(task, weights, FEDPRESS_NO_TIMEOUT));

  uint32_t hash = 2166136261U;
  for (size_t t = 0; t < count; ++t) {
    for (size_t i = 0; i < tensors[t].bytes; ++i) hash = (hash ^ tensors[t].data[i]) * 16777619U;
    float* values = (float*)tensors[t].data;
    for (size_t i = 0; tensors[t].role == FEDPRESS_TRAINABLE && i < tensors[t].bytes / 4; ++i)
      values[i] += (float)(step * ((int)(i % 13) - 6)) / 1024;
  }
  printf("task %u %d %u %u\n", fedpress_task_round(task), fedpress_task_resumed(task),
         (unsigned)fedpress_task_download_bytes(task), hash);
  fflush(stdout);
  if (fedpress_task_round(task) == round_to_die_in) _Exit(3);

  bool accepted = false;
  Check(fedpress_task_submit(task, weights, 1, FEDPRESS_NO_TIMEOUT, &accepted));
  if (!accepted) exit(2);
  fedpress_model_free(weights);
  for (size_t t = 0; t < count; ++t) free(tensors[t].data);
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  fedpress_options* options = NULL;
  Check(fedpress_options_from_file(argv[1], &options));
  Check(fedpress_options_set_state_dir(options, argv[2]));
  Check(fedpress_options_on_log(options, Log, stderr));
  CurlHttp* http = LendCurlHttp(options);
  fedpress_client* client = NULL;
  Check(fedpress_client_new(options, &client));
  fedpress_options_free(options);
  for (;;) {
    fedpress_task* task = NULL;
    Check(fedpress_client_next_task(client, FEDPRESS_NO_TIMEOUT, &task));
    if (task == NULL) break;
    DoTask(task, (int)strtol(argv[3], NULL, 10), strtoul(argv[4], NULL, 10));
    fedpress_task_free(task);
  }
  fedpress_client_free(client);
  FreeCurlHttp(http);
  return 0;
}

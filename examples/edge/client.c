// Fits y = slope * x + offset to this device's points. The job's model is one F32[2] tensor,
// "line".
//
// usage: edge_client CREDENTIALS [STATE_DIR]

#include <stdio.h>
#include <stdlib.h>

#include "curl_http.h"
#include "fedpress/c_api.h"

static void Check(fedpress_code code) {
  if (code == FEDPRESS_OK) return;
  fprintf(stderr, "%s\n", fedpress_last_error());
  exit(1);
}

static void Log(void* stream, bool is_warning, const char* message) {
  fprintf(stream, "%s%s\n", is_warning ? "warning: " : "", message);
}

static void Train(float line[2], float rate) {
  for (int x = -1; x <= 1; ++x) {
    const float error = line[0] * (float)x + line[1] - (float)(2 * x + 1);
    line[0] -= rate * error * (float)x;
    line[1] -= rate * error;
  }
}

int main(int argc, char** argv) {
  fedpress_options* options = NULL;
  Check(fedpress_options_from_file(argc > 1 ? argv[1] : "device.toml", &options));
  Check(fedpress_options_set_state_dir(options, argc > 2 ? argv[2] : ""));
  Check(fedpress_options_on_log(options, Log, stderr));
  CurlHttp* http = LendCurlHttp(options);
  fedpress_client* client = NULL;
  Check(fedpress_client_new(options, &client));
  fedpress_options_free(options);

  float line[2];
  fedpress_model* weights = NULL;
  Check(fedpress_model_new(&weights));
  Check(fedpress_model_add(weights, "line", "F32", (int64_t[]){2}, 1, line, sizeof(line)));

  for (;;) {
    fedpress_task* task = NULL;
    Check(fedpress_client_next_task(client, FEDPRESS_NO_TIMEOUT, &task));
    if (task == NULL) break;
    double rate = 0;
    bool accepted = false;
    Check(fedpress_task_config_number(task, "learning_rate", &rate));
    Check(fedpress_task_fetch(task, weights, FEDPRESS_NO_TIMEOUT));
    Train(line, (float)rate);
    Check(fedpress_task_submit(task, weights, 3, FEDPRESS_NO_TIMEOUT, &accepted));
    if (!accepted) puts(fedpress_task_reason(task));
    fedpress_task_free(task);
  }
  fedpress_client_free(client);
  fedpress_model_free(weights);
  FreeCurlHttp(http);
  return 0;
}

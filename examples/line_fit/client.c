// Fits y = slope * x + offset to this site's points. The job's model is one F32[2] tensor, "line".

#include <stdio.h>
#include <stdlib.h>

#include "fedpress/c_api.h"

static void Check(fedpress_code code) {
  if (code == FEDPRESS_OK) return;
  fprintf(stderr, "%s\n", fedpress_last_error());
  exit(1);
}

static void Train(float line[2], float rate) {
  const float points[3][2] = {{-1, -1}, {0, 1}, {1, 3}};
  for (int i = 0; i < 3; ++i) {
    const float error = line[0] * points[i][0] + line[1] - points[i][1];
    line[0] -= rate * error * points[i][0];
    line[1] -= rate * error;
  }
}

int main(int argc, char** argv) {
  float line[2];
  const int64_t shape[] = {2};
  fedpress_model* weights = NULL;
  Check(fedpress_model_new(&weights));
  Check(fedpress_model_add(weights, "line", "F32", shape, 1, line, sizeof(line)));

  fedpress_options* options = NULL;
  fedpress_client* client = NULL;
  Check(fedpress_options_from_file(argc > 1 ? argv[1] : "site.toml", &options));
  Check(fedpress_options_expect(options, weights));
  Check(fedpress_client_new(options, &client));
  fedpress_options_free(options);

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
  return 0;
}

// An app for bench/edge.py to watch, over either library. Its model is one F32 tensor "w" in its
// own memory. For each word on its input it acts and prints a line: "open" makes the client,
// "train" does a task, and "ask" checks in once.
//
// usage: device_probe CREDENTIALS STATE_DIR ELEMENTS

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "fedpress/c_api.h"

#ifdef FEDPRESS_LENDS_CURL
#include "curl_http.h"
#endif

namespace {

void Check(fedpress_code code) {
  if (code == FEDPRESS_OK) return;
  std::cerr << fedpress_last_error() << '\n';
  std::_Exit(1);
}

fedpress_client* Open(const char* credentials, const char* state_dir) {
  fedpress_options* options = nullptr;
  Check(fedpress_options_from_file(credentials, &options));
  Check(fedpress_options_set_state_dir(options, state_dir));
#ifdef FEDPRESS_LENDS_CURL
  LendCurlHttp(options);
#endif
  fedpress_client* client = nullptr;
  Check(fedpress_client_new(options, &client));
  fedpress_options_free(options);
  return client;
}

void Train(fedpress_client* client, fedpress_model* weights, std::vector<float>& values) {
  fedpress_task* task = nullptr;
  Check(fedpress_client_next_task(client, FEDPRESS_NO_TIMEOUT, &task));
  Check(fedpress_task_fetch(task, weights, FEDPRESS_NO_TIMEOUT));
  for (size_t i = 0; i < values.size(); ++i) values[i] += static_cast<float>(i * i % 1009) * 1e-5F;
  bool accepted = false;
  Check(fedpress_task_submit(task, weights, 1, FEDPRESS_NO_TIMEOUT, &accepted));
  fedpress_task_free(task);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const int64_t elements = std::strtoll(argv[3], nullptr, 10);
  std::vector<float> values(elements, 1);
  fedpress_model* weights = nullptr;
  Check(fedpress_model_new(&weights));
  Check(fedpress_model_add(weights, "w", "F32", &elements, 1, values.data(), 4 * values.size()));

  fedpress_client* client = nullptr;
  for (std::string word; std::cout << "ready\n" && std::cin >> word;) {
    if (word == "open") client = Open(argv[1], argv[2]);
    if (word == "train") Train(client, weights, values);
    if (word != "ask") continue;
    fedpress_task* task = nullptr;
    int64_t come_back_ms = 0;
    Check(fedpress_client_check_in(client, FEDPRESS_NO_TIMEOUT, &task, &come_back_ms));
    if (task != nullptr) return 1;
  }
  std::_Exit(0);
}

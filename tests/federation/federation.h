#ifndef FEDPRESS_TESTS_FEDERATION_FEDERATION_H_
#define FEDPRESS_TESTS_FEDERATION_FEDERATION_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fedpress/client.h"
#include "server/process/server.h"
#include "tests/support/test_job.h"

namespace fedpress {

// A real server on a loopback port, and real SDK clients for it. They use gRPC, or the HTTPS door
// if $FEDPRESS_TEST_OVER_HTTP is set; ctest runs each test both ways.
class Federation : public TestJob {
 public:
  Federation(const Model& model, std::string settings);

  // A restarted server has the same port.
  void Start();
  void Stop() { server_.reset(); }

  ClientOptions Options(const std::string& name, std::vector<std::string> codecs = {}) const;
  Client Join(const std::string& name, std::vector<std::string> codecs = {}) const;
  const std::string& url() const { return url_; }

 private:
  std::unique_ptr<Server> server_;
  std::string address_;
  std::string url_;
};

Model ModelOf(std::vector<std::pair<std::string, Tensor>> tensors);

// The job must have another.
Task NextTask(Client& client);

// Takes a task, lets `train` change its weights, and expects them to be accepted.
void TakePart(Client& client, const std::function<void(Model&)>& train, int64_t examples = 1);

// Adds `step` to the f32 tensor "w".
std::function<void(Model&)> Add(std::vector<float> step);

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_FEDERATION_FEDERATION_H_

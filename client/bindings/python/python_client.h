#ifndef FEDPRESS_CLIENT_BINDINGS_PYTHON_PYTHON_CLIENT_H_
#define FEDPRESS_CLIENT_BINDINGS_PYTHON_PYTHON_CLIENT_H_

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/bindings/python/conversions.h"

namespace fedpress::python {

// A Client that is safe in Python's hands: it waits without the GIL, hears signals, refuses calls
// from two threads at once, and owns its task, so that the garbage collector never ends one.
//
// Every method needs the GIL. Tasks are known by a serial number.
class PythonClient {
 public:
  PythonClient(ClientOptions options, py::function log, std::optional<py::function> progress,
               std::optional<py::function> sign, std::optional<py::function> id_token);
  ~PythonClient();

  // The new task's serial number and description, or None; then whether the job is finished, and
  // the milliseconds until the client should ask again.
  py::tuple Ask(bool wait, Timeout timeout);

  // Gives the version that it has fetched.
  uint64_t Fetch(uint64_t serial, const std::vector<RawTensor>& weights, Timeout timeout);
  py::tuple Submit(uint64_t serial, const std::vector<RawTensor>& weights, int64_t examples,
                   std::map<std::string, double> metrics, Timeout timeout);
  void GiveBack(uint64_t serial);

  // A published model is known by the name of the job that was asked for. The first gives its
  // description, and the second the round and the version that it has fetched.
  py::tuple FindModel(const std::string& job, Timeout timeout);
  py::tuple FetchPublished(const std::string& job, const std::vector<RawTensor>& weights,
                           Timeout timeout);

  py::object Pending();  // The fields of a PendingUpdate, or None.
  void DiscardPending();
  std::optional<uint64_t> HeldVersion();

  // The task's time left; nothing if it is cancelled or over.
  std::optional<int64_t> MillisecondsLeft(uint64_t serial) const;

  // A call that is under way fails. If that is on another thread, this waits for it.
  void Close();

 private:
  class ExclusiveCall;

  void RunWithoutGil(const std::function<void()>& call);
  template <typename... Arguments>
  py::object CallBack(const py::function& callback, const Arguments&... arguments);
  Result<std::string> Sign(std::string_view message) const;
  Result<std::string> IdToken();
  Task& TaskNumbered(uint64_t serial);
  void FinishClosing();

  py::function log_;
  std::optional<py::function> progress_;
  std::optional<py::function> sign_;
  std::optional<py::function> id_token_;
  std::exception_ptr raised_;  // By a callback or a signal handler, during the call under way.
  std::optional<Client> client_;
  std::optional<Task> task_;
  std::map<std::string, PublishedModel> published_;
  uint64_t serial_ = 0;
  // Kept for the next Submit, if an exception has ended one that had already succeeded.
  std::optional<Receipt> unreturned_receipt_;
  std::optional<std::thread::id> caller_;  // Of the call under way.
  std::optional<std::thread::id> in_callback_;
  bool closed_ = false;
};

}  // namespace fedpress::python

#endif  // FEDPRESS_CLIENT_BINDINGS_PYTHON_PYTHON_CLIENT_H_

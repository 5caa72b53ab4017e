#include "client/bindings/python/python_client.h"

#include <chrono>
#include <future>
#include <utility>

#include "client/transport/fork_guard.h"
#include "core/errors.h"

namespace fedpress::python {
namespace {

constexpr std::chrono::milliseconds kSignalCheckPeriod(50);

bool IsMainThread() {
  const py::module_ threading = py::module_::import("threading");
  return threading.attr("current_thread")().is(threading.attr("main_thread")());
}

// A thread that takes the GIL while Python exits is unwound, which a destructor could not survive.
void WithoutGil(const std::function<void()>& call) {
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    call();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (thrown) std::rethrow_exception(thrown);
}

py::list DescribeTensors(const std::vector<TensorInfo>& infos) {
  py::list tensors;
  for (const TensorInfo& info : infos) {
    tensors.append(py::make_tuple(info.name, Describe(info.type), static_cast<int>(info.role),
                                  info.download_codec, info.upload_codec, info.patch_codec,
                                  info.same_as));
  }
  return tensors;
}

py::tuple DescribeTask(const Task& task) {
  return py::make_tuple(static_cast<int>(task.kind()), task.round(), task.rounds(),
                        task.download_bytes(), ToDict(task.config()),
                        DescribeTensors(task.tensors()), task.version(), task.resumed(),
                        Text(task.job()), py::bytes(task.app_dir().native()));
}

}  // namespace

// One call's exclusive use of the client.
class PythonClient::ExclusiveCall {
 public:
  explicit ExclusiveCall(PythonClient& client) : client_(client) {
    Check(internal::CheckNotForked());
    if (client.closed_) Check(Cancelled("the client is closed"));
    if (client.caller_) Check(FailedPrecondition("the client is in the middle of another call"));
    client.caller_ = std::this_thread::get_id();
  }
  ExclusiveCall(const ExclusiveCall&) = delete;
  ~ExclusiveCall() {
    client_.caller_.reset();
    if (client_.closed_) client_.FinishClosing();
  }

 private:
  PythonClient& client_;
};

// Needs the GIL. Gives a null object if the call under way is to raise an exception.
template <typename... Arguments>
py::object PythonClient::CallBack(const py::function& callback, const Arguments&... arguments) {
  py::object returned;
  if (raised_) return returned;
  in_callback_ = std::this_thread::get_id();
  try {
    returned = callback(arguments...);
  } catch (const py::error_already_set&) {
    raised_ = std::current_exception();
    if (client_) client_->Interrupt();
  }
  in_callback_.reset();
  return returned;
}

PythonClient::PythonClient(ClientOptions options, py::function log,
                           std::optional<py::function> progress, std::optional<py::function> sign,
                           std::optional<py::function> id_token)
    : log_(std::move(log)),
      progress_(std::move(progress)),
      sign_(std::move(sign)),
      id_token_(std::move(id_token)) {
  if (id_token_) options.id_token = [this] { return IdToken(); };
  if (sign_) options.sign = [this](std::string_view message) { return Sign(message); };
  options.log = [this](LogLevel level, std::string_view message) {
    const py::gil_scoped_acquire gil;
    CallBack(log_, level == LogLevel::kWarning, Text(message));
  };
  if (progress_) {
    options.progress = [this](const Progress& now) {
      const py::gil_scoped_acquire gil;
      CallBack(*progress_, now.direction == Direction::kUpload, now.bytes_done, now.bytes_total);
    };
  }
  client_ = Take(Client::Create(std::move(options)));
}

PythonClient::~PythonClient() { FinishClosing(); }

// This may be on the SDK's own thread, where no call is there to raise an exception.
Result<std::string> PythonClient::Sign(std::string_view message) const {
  const py::gil_scoped_acquire gil;
  try {
    const py::object signature = sign_.value()(py::bytes(message.data(), message.size()));
    if (!py::isinstance<py::bytes>(signature))
      return InvalidArgument("expected it to return bytes");
    return signature.cast<std::string>();
  } catch (const py::error_already_set& error) {
    return Unavailable("{}", error.what());
  }
}

Result<std::string> PythonClient::IdToken() {
  const py::gil_scoped_acquire gil;
  const py::object token = CallBack(id_token_.value());
  if (!token) return Cancelled("id_token has raised an exception");
  if (!py::isinstance<py::str>(token))
    return InvalidArgument("id_token: expected it to return a string");
  return token.cast<std::string>();
}

// Python runs signal handlers only on its main thread, and only when that asks. So there the call
// goes to a thread of its own.
void PythonClient::RunWithoutGil(const std::function<void()>& call) {
  if (IsMainThread()) {
    std::future<void> running = std::async(std::launch::async, call);
    for (auto state = std::future_status::timeout; state != std::future_status::ready;) {
      WithoutGil([&] { state = running.wait_for(kSignalCheckPeriod); });
      if (!raised_ && PyErr_CheckSignals() != 0)
        raised_ = std::make_exception_ptr(py::error_already_set());
      if (raised_) client_->Interrupt();
    }
    running.get();
  } else {
    WithoutGil(call);
  }
  if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
}

py::tuple PythonClient::Ask(bool wait, Timeout timeout) {
  const ExclusiveCall exclusive(*this);
  Result<CheckInResult> answer = CheckInResult();
  RunWithoutGil([&] {
    if (!wait) {
      answer = client_->CheckIn(timeout);
    } else if (Result<std::optional<Task>> task = client_->NextTask(timeout); task.ok()) {
      const bool finished = !task->has_value();
      answer = CheckInResult{*std::move(task), finished};
    } else {
      answer = task.status();
    }
  });
  Check(answer.status());
  task_ = std::move(answer->task);
  unreturned_receipt_.reset();
  const py::object task =
      task_ ? py::object(py::make_tuple(++serial_, DescribeTask(*task_))) : py::none();
  return py::make_tuple(task, answer->finished, answer->come_back_after.count());
}

uint64_t PythonClient::Fetch(uint64_t serial, const std::vector<RawTensor>& weights,
                             Timeout timeout) {
  const ExclusiveCall exclusive(*this);
  Task& task = TaskNumbered(serial);
  Model model = Borrow(weights);
  Status fetched;
  RunWithoutGil([&] { fetched = task.FetchInto(model, timeout); });
  Check(fetched);
  return task.version();
}

py::tuple PythonClient::Submit(uint64_t serial, const std::vector<RawTensor>& weights,
                               int64_t examples, std::map<std::string, double> metrics,
                               Timeout timeout) {
  const ExclusiveCall exclusive(*this);
  Task& task = TaskNumbered(serial);
  const Model model = Borrow(weights);
  const Report report{examples, std::move(metrics)};
  Status submitted;
  RunWithoutGil([&] {
    if (unreturned_receipt_) return;
    Result<Receipt> receipt = task.Submit(model, report, timeout);
    submitted = receipt.status();
    if (receipt.ok()) unreturned_receipt_ = *std::move(receipt);
  });
  Check(submitted);
  const std::optional<Receipt> receipt = std::exchange(unreturned_receipt_, std::nullopt);
  return py::make_tuple(receipt->accepted, Text(receipt->reason), receipt->provisional);
}

void PythonClient::GiveBack(uint64_t serial) {
  const ExclusiveCall exclusive(*this);
  if (!task_ || serial != serial_) return;
  if (unreturned_receipt_ && unreturned_receipt_->accepted)
    Check(FailedPrecondition("the task cannot be given back, since its update has been accepted"));
  Status given;
  RunWithoutGil([&] { given = task_->TryGiveBack(); });
  Check(given);
}

py::tuple PythonClient::FindModel(const std::string& job, Timeout timeout) {
  const ExclusiveCall exclusive(*this);
  Result<PublishedModel> answer = Cancelled("the call was not made");
  RunWithoutGil([&] { answer = client_->FindModel(job, timeout); });
  const PublishedModel& found =
      published_.insert_or_assign(job, Take(std::move(answer))).first->second;
  return py::make_tuple(Text(found.job()), found.round(), found.version(),
                        DescribeTensors(found.tensors()));
}

py::tuple PythonClient::FetchPublished(const std::string& job,
                                       const std::vector<RawTensor>& weights, Timeout timeout) {
  const ExclusiveCall exclusive(*this);
  PublishedModel& published = published_.at(job);
  Model model = Borrow(weights);
  Status fetched;
  RunWithoutGil([&] { fetched = published.FetchInto(model, timeout); });
  Check(fetched);
  return py::make_tuple(published.round(), published.version());
}

py::object PythonClient::Pending() {
  const ExclusiveCall exclusive(*this);
  const std::optional<PendingUpdate> pending = client_->pending();
  if (!pending) return py::none();
  return py::make_tuple(pending->round, pending->bytes, pending->provisional);
}

void PythonClient::DiscardPending() {
  const ExclusiveCall exclusive(*this);
  Status discarded;
  RunWithoutGil([&] { discarded = client_->DiscardPending(); });
  Check(discarded);
}

std::optional<uint64_t> PythonClient::HeldVersion() {
  const ExclusiveCall exclusive(*this);
  return client_->held_version();
}

std::optional<int64_t> PythonClient::MillisecondsLeft(uint64_t serial) const {
  if (!task_ || serial != serial_ || task_->cancelled()) return std::nullopt;
  return task_->time_left().count();
}

Task& PythonClient::TaskNumbered(uint64_t serial) {
  if (!task_ || serial != serial_) Check(FailedPrecondition("the task has ended"));
  return task_.value();
}

void PythonClient::Close() {
  if (std::exchange(closed_, true) || internal::IsForked()) return;
  client_->Cancel();
  if (!caller_) return FinishClosing();
  const std::thread::id self = std::this_thread::get_id();
  while (caller_ && caller_ != self && in_callback_ != self) {
    WithoutGil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
  }
}

// Giving the task back takes a second at most, and calls nothing in Python but `sign_`. The SDK's
// thread may be waiting for the GIL to do the same, and has to end.
void PythonClient::FinishClosing() {
  published_.clear();
  std::optional<Task> task = std::exchange(task_, std::nullopt);
  std::optional<Client> client = std::exchange(client_, std::nullopt);
  if (!sign_) return task.reset();
  WithoutGil([&] {
    task.reset();
    client.reset();
  });
}

}  // namespace fedpress::python

// The SDK for edge apps. The app owns the loop and the training; the SDK owns the connection,
// retries, codecs and residuals. It never exits, prints, or changes process-wide state.
//
//   fedpress::Client client = *fedpress::Client::Create(*fedpress::ReadCredentials("a.toml"));
//   while (std::optional<fedpress::Task> task = *client.NextTask()) {
//     fedpress::Model weights = *task->Fetch();
//     Train(weights, task->config());
//     fedpress::Receipt receipt = *task->Submit(weights, {.examples = 600});
//   }
//
// A Client and its tasks belong to one thread at a time, except where a method says otherwise. In
// a process that was forked while a client was connected, calls fail with kFailedPrecondition.

#ifndef FEDPRESS_CLIENT_H_
#define FEDPRESS_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/codec_registry.h"
#include "fedpress/config.h"
#include "fedpress/http.h"
#include "fedpress/report.h"
#include "fedpress/status.h"
#include "fedpress/tensor.h"

namespace fedpress {

enum class LogLevel : uint8_t { kInfo = 0, kWarning = 1 };

enum class TaskKind : uint8_t { kTrain = 0, kEvaluate = 1 };

enum class Direction : uint8_t { kDownload = 0, kUpload = 1 };

struct Progress {
  Direction direction;
  uint64_t bytes_done = 0;  // A transfer that resumes starts above zero.
  uint64_t bytes_total = 0;
};

// A call that takes longer fails with kDeadlineExceeded. Making it again continues its transfer.
using Timeout = std::optional<std::chrono::milliseconds>;

// Apps hold the options by value, so a released layout never changes. This namespace names the
// layout, and apps need not spell it. To add an option, see client/bindings/released_abi.cc.
inline namespace [[gnu::abi_tag("abi2")]] abi2 {

struct ClientOptions {
  // "host:port" for gRPC, or a URL such as "https://fl.example.org" for HTTPS. Or several of one
  // kind with commas between them, tried in turn whenever one is unavailable.
  std::string server;

  // PEM text: the authorities that may sign the server's certificate, this client's certificate
  // followed by any intermediate ones, and its key. With a URL, no `ca` means the system's.
  std::string ca;
  std::string certificate;
  std::string key;

  // No TLS, for a server that runs that way. The client then needs a name; under TLS its name is
  // the certificate's, and a different one here is refused.
  bool insecure = false;
  std::string name;

  // The codecs that this client has, and the names of those it offers. No names means all of
  // them; `none` is always offered.
  CodecRegistry registry;
  std::vector<std::string> codecs;

  // How long a call keeps trying while the server cannot be reached, before it fails with
  // kUnavailable. By default it never gives up. A server that is silent, and does not refuse, is
  // noticed only after up to a minute and a half.
  std::optional<std::chrono::milliseconds> give_up_after;

  // Hears of lost connections and the like, on the thread that called the SDK.
  std::function<void(LogLevel, std::string_view)> log;

  // Called after each frame, on the thread that called the SDK. Neither callback may throw.
  std::function<void(const Progress&)> progress;

  // If not empty, the app's tensors. A job that they do not fit, by the rules of FetchInto, is
  // refused before anything is downloaded.
  std::map<std::string, TensorType> expected_tensors;

  // If not empty, a folder for this client alone. It keeps the residual, the model, frozen
  // tensors, the open task and a half-sent update from one run of the app to the next.
  std::filesystem::path state_dir;

  // The client gets tasks of these kinds only.
  std::vector<TaskKind> kinds = {TaskKind::kTrain};

  // The host name that the server's certificate must have, if not the one in `server`.
  std::string server_name;

  // "http://[user:password@]host:port", to tunnel through. The environment's is never used.
  std::string proxy;

  // What this client says of itself, such as {"app_version", "2.1"}. A job may require some.
  std::map<std::string, std::string> attributes;

  // What the client insists on. A job that offers less is refused before anything is downloaded.
  bool require_secure_aggregation = false;
  uint32_t min_cohort = 0;          // The fewest updates in an unmasked sum; it implies the above.
  double min_noise_multiplier = 0;  // Of noise that the client adds itself.

  // PEM text: the authorities that may sign other clients' certificates, if not `ca`. Under
  // secure aggregation, the client masks only with those.
  std::string peer_ca;

  // The most updates that the client ever sends, in all jobs together and whether or not they are
  // accepted. After that it acts as if the job were finished. The count is kept in `state_dir`;
  // without one, it starts at zero with each new client.
  std::optional<uint32_t> max_rounds;

  // With a URL: the app's own HTTP client, in place of libcurl. Trust in the server, and any proxy,
  // are then its business.
  HttpClient http;

  // With a URL: signs in place of `key`, which can so stay in a keystore. The signature is ECDSA in
  // DER or RSA PKCS #1 v1.5, both over SHA-256, or Ed25519. It is also called on the SDK's own
  // thread, and may not throw.
  std::function<Result<std::string>(std::string_view message)> sign;

  // If not empty, a safetensors file that the app has shipped with. Where it proves to be the job's
  // first model, the client fetches no frozen tensor and, under a budget, only what has changed.
  std::filesystem::path first_model;

  // The name of the job to work for; "*" for any that the client fits; or empty for the job that
  // the server was started with. Under "*", a job that the client cannot do is passed over with a
  // warning. The client keeps the models and residuals of the last eight jobs that it worked for.
  std::string job;

  // Gives a fresh OpenID Connect ID token from the app's own sign-in, whenever the client must
  // enrol. It is called on the thread that called the SDK, and may not throw.
  std::function<Result<std::string>()> id_token;

  // From a file that `fedpress invite` made. A client that has this or `id_token`, and no
  // certificate, enrols: it makes a key unless it has one, and keeps both in `state_dir`.
  std::string invitation;

  // More that the client may insist on: the multiplier of the noise in any sum that the server can
  // see, which the cohort may add together; and that its metrics reach the server only in sums.
  double min_distributed_noise = 0;
  bool require_summed_reports = false;
};

// Reads a file that `fedpress enroll` or `fedpress invite` made.
Result<ClientOptions> ReadCredentials(const std::filesystem::path& path);

}  // namespace abi2

// One tensor of the job, and how it travels to and from this client.
struct TensorInfo {
  std::string name;
  TensorType type;
  Role role;
  std::string download_codec;  // A name, such as "quant".
  std::string upload_codec;    // A spec, such as "quant:bits=4".
  std::string patch_codec;     // A name; empty if the tensor always comes whole.
  std::string same_as;         // If not empty, this is only another name for that tensor.
};

namespace internal {
class Session;
struct OpenTask;
}  // namespace internal

// An offer of work in one round. Nothing is fetched until the app asks. The task ends with a
// receipt; if the app asks for the next one first, it is given back. So it is if the app destroys
// it, unless there is a state folder: then the next check-in, in this run or a later one, returns
// it.
class Task {
 public:
  Task(Task&& other) noexcept;
  Task& operator=(Task&& other) noexcept;
  ~Task();

  const std::string& job() const;  // Its job's name; empty if the client has named no job.
  // Where the app may make a folder for what it keeps about this job. That is within `state_dir`,
  // and is deleted with the SDK's own files of the job. Empty without `state_dir`.
  // A file "next" that is written there before Submit replaces the file "state" if the update is
  // accepted, and is deleted if the task ends otherwise; also if that is known only in a later run.
  const std::filesystem::path& app_dir() const;
  TaskKind kind() const;
  uint32_t round() const;  // From 1. For kEvaluate, the round whose result is to be evaluated.
  uint32_t rounds() const;
  const Config& config() const;
  const std::vector<TensorInfo>& tensors() const;  // In order of name.
  uint64_t download_bytes() const;                 // What the first Fetch will move.

  // Of the model, as in Client::held_version: the one offered and, after Fetch, the one fetched.
  // That is a newer one if the job has moved on meanwhile.
  uint64_t version() const;

  // The task is not new: this run or an earlier one had left it open in the state folder. Training
  // that the app has saved for this version can go on.
  bool resumed() const;

  // Until the round may close at its deadline; it closes sooner if it has its updates. Thread-safe.
  std::chrono::milliseconds time_left() const;

  // Training on is of no use: the round has closed, the task was given back, or the client was
  // cancelled. Thread-safe.
  bool cancelled() const;

  // The weights, in the model's own dtypes, without the local tensors. If the round has closed
  // meanwhile this still succeeds, with the newest model, and cancelled() is true.
  Result<Model> Fetch(Timeout timeout = {});

  // The same, into the app's own tensors. `weights` must have every trainable tensor and buffer,
  // with the job's shapes; frozen ones may be left out, and are then not downloaded. Of tied names,
  // one is enough. A floating tensor may have any floating dtype.
  Status FetchInto(Model& weights, Timeout timeout = {});

  // Sends the trained weights, under the same rules, and waits for the receipt. Being too late is
  // no failure. After kInvalidArgument, which names the cause, the task is still open. After
  // kUnavailable, kUnauthenticated or kDeadlineExceeded the SDK keeps any update that it has
  // encoded, and the next call of Submit, NextTask or CheckIn delivers that one.
  Result<Receipt> Submit(const Model& weights, const Report& report, Timeout timeout = {});

  // For a task of kind kEvaluate, which sends only its report. The call above works too, and
  // ignores its weights.
  Result<Receipt> Submit(const Report& report, Timeout timeout = {});

  // Ends the task without an update, so that its place goes to another client at once. An update
  // that an unfinished Submit has left is dropped, unless the server may have all of it. Then this
  // fails with kFailedPrecondition, and the next call of Submit, NextTask or CheckIn sees it
  // through.
  Status TryGiveBack();

  // The same, with a warning in the log in place of the failure.
  void GiveBack();

 private:
  friend class Client;
  Task(std::shared_ptr<internal::Session> session, std::shared_ptr<internal::OpenTask> task);

  std::shared_ptr<internal::Session> session_;
  std::shared_ptr<internal::OpenTask> task_;
};

// A job's published model, whose signature has been checked. Nothing is fetched until the app asks.
// It is apart from tasks: an open one, and all that the client holds for training, stay as they
// are.
class PublishedModel {
 public:
  const std::string& job() const;
  const std::vector<TensorInfo>& tensors() const;  // In order of name. Their codecs mean nothing.

  // These are of the model that was found and, after Fetch, of the one fetched. That is a later one
  // if the client has found that meanwhile, or the server no longer keeps this one.
  uint32_t round() const;    // The round whose result it is; 0 for the job's first model.
  uint64_t version() const;  // Equal versions mean equal values. They are not those of tasks.

  // The values that `fedpress export` gives, bit for bit, without the local tensors. The client
  // keeps a copy, so that it downloads only what differs from the last.
  Result<Model> Fetch(Timeout timeout = {});

  // The same, into the app's own tensors, by the rules of Task::FetchInto. They are written only
  // once all that they need has come and has been checked.
  Status FetchInto(Model& weights, Timeout timeout = {});

 private:
  friend class Client;
  struct State;
  explicit PublishedModel(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;  // Copies share it.
};

struct CheckInResult {
  std::optional<Task> task;
  bool finished = false;
  std::chrono::milliseconds come_back_after{0};  // If there is no task and the job goes on.
};

// An update that the SDK holds, and that has no final receipt yet.
struct PendingUpdate {
  uint32_t round = 0;
  uint64_t bytes = 0;  // Encoded. Under secure aggregation that is not known ahead, and this is 0.

  // A relay has taken it in this run. It is sent again only if that relay loses it.
  bool provisional = false;
};

class Client {
 public:
  Client(Client&&) noexcept = default;
  Client& operator=(Client&&) noexcept = default;

  // Checks the options. The first connection is made by NextTask.
  static Result<Client> Create(ClientOptions options);

  // Waits for work. Gives nothing once the job is finished, or max_rounds is reached.
  Result<std::optional<Task>> NextTask(Timeout timeout = {});

  // Asks once, for apps that may not stay running. Without give_up_after, it gives up on a server
  // that cannot be reached after a few seconds.
  Result<CheckInResult> CheckIn(Timeout timeout = {});

  // Asks for a job's published model, with no task, and also once the job is finished. Without a
  // name the job is ClientOptions::job. Fails with kNotFound if it has published none, and with
  // kUnauthenticated if its signature does not hold.
  Result<PublishedModel> FindModel(const std::string& job = "", Timeout timeout = {});

  // FindModel and Fetch, for the client's own job.
  Result<Model> FetchModel(Timeout timeout = {});

  // The update that the next NextTask or CheckIn will deliver first. It asks no server.
  std::optional<PendingUpdate> pending() const;

  // Drops that update, if there is one, and gives its task back. It needs no connection. A server
  // that has all of the update already still counts it; unless there was a provisional receipt, the
  // residual that was in it then counts a second time with the next update.
  Status DiscardPending();

  // Names the model that the client holds whole. Equal versions mean equal models; they have no
  // order. It asks no server.
  std::optional<uint64_t> held_version() const;

  // Makes the call under way, and every later one, fail with kCancelled. Thread-safe.
  void Cancel();

  // Makes only the call under way, if there is one, fail with kCancelled. Making that call again
  // continues it, as after a timeout. Thread-safe.
  void Interrupt();

 private:
  explicit Client(std::shared_ptr<internal::Session> session) : session_(std::move(session)) {}
  Result<CheckInResult> Ask(bool wait, Timeout timeout);

  std::shared_ptr<internal::Session> session_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CLIENT_H_

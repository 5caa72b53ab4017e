// The whole server but for its transport: it owns the parts, and answers the protocol's calls in
// plain types. Thread-safe.

#ifndef FEDPRESS_SERVER_COORDINATOR_H_
#define FEDPRESS_SERVER_COORDINATOR_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "server/cluster/relay_desk.h"
#include "server/driver.h"
#include "server/free_memory.h"
#include "server/job_parts.h"
#include "server/negotiator.h"
#include "server/privacy/privacy_terms.h"
#include "server/privacy/secure_desk.h"
#include "server/ticket.h"
#include "server/upload_desk.h"

namespace fedpress {

// What a client sends with each call about a task. At check-in there is no token yet.
struct Caller {
  std::string name;
  std::string token;
  std::string capabilities;
  uint64_t held_version = 0;
  std::string certificate;  // Its fingerprint.
  bool is_relay = false;
  std::map<std::string, std::string> attributes;
};

struct Offer {
  std::string token;
  std::shared_ptr<const Terms> terms;
  uint64_t version = 0;
  uint32_t round = 0;
  uint64_t download_bytes = 0;
  Milliseconds time_left{0};
  uint64_t seed = 0;
  bool is_evaluation = false;
  bool is_last = false;
  PrivacyTerms privacy;
  uint64_t task_version = 0;
};
struct NoTaskYet {
  Milliseconds come_back_after{0};  // For a client that does not wait in long polls.
};
struct JobFinished {};
using CheckInAnswer = std::variant<Offer, NoTaskYet, JobFinished>;

struct TaskState {
  bool cancelled = false;
  Milliseconds time_left{0};
};

struct DownloadWishes {
  std::vector<uint32_t> frozen_tensors;
  uint64_t resume_stream_id = 0;
  uint64_t resume_chunks = 0;
};

struct UploadWishes {
  uint64_t manifest_id = 0;
  uint64_t update_id = 0;
  Report report;
  double clip_vote = 0;
  std::vector<uint32_t> masked_tallies;
};

struct Download {
  // The pieces of the next frame, counted as traffic; none at the end.
  std::vector<Mapping> NextFrame();

  std::shared_ptr<ServedVersion> served;
  std::shared_ptr<const Terms> terms;
  bool cancelled = false;
  uint64_t skipped_chunks = 0;
  uint64_t total_bytes = 0;
  Parcel parcel;
  TrafficMeter* traffic = nullptr;
  Instruments* instruments = nullptr;
};

class Coordinator {
 public:
  template <typename Answer>
  using Reply = std::function<void(Result<Answer>)>;

  // Around a store that is open.
  using DriverMaker = std::function<std::unique_ptr<Driver>(JobParts)>;
  static Result<std::unique_ptr<Coordinator>> Assemble(JobConfig config,
                                                       std::shared_ptr<spdlog::logger> log,
                                                       std::unique_ptr<Store> store,
                                                       const DriverMaker& make_driver);

  ~Coordinator();

  // Starts to hand out tasks. `address` is for `fedpress status` to show.
  void Start(std::string address) {
    ReturnFreeMemoryAfter(store_->job().tensors.size());
    driver_->Start(std::move(address));
  }

  // Answers all long polls at once, now and from now on.
  void Dismiss();

  // Long polls. They return at once, and call `reply` once, on a worker.
  void CheckIn(Caller caller, Milliseconds patience, std::stop_token abandoned,
               Reply<CheckInAnswer> reply);
  void Watch(const Caller& caller, bool at_once, std::stop_token abandoned, Reply<TaskState> reply);

  // `request` gets its version and its client from `caller`.
  void Secure(const Caller& caller, SecureDesk::Request request, const std::stop_token& abandoned,
              const Reply<SecureDesk::Response>& reply);

  // `reason` is the client's own text, and may be empty.
  Status Release(const Caller& caller, std::string_view reason = {});

  // Renews the lease of a task whose transfer is moving.
  void KeepPlace(const Caller& caller);

  // Returns at once, and calls `reply` once the model is encoded for this client.
  void OpenDownload(Caller caller, DownloadWishes wishes, Reply<Download> reply);

  // Where work for a client with these capabilities runs: on the workers; or on the encoder, if it
  // would first have to encode frozen tensors.
  ThreadPool& PoolFor(std::string_view capabilities);

  // A transport calls the first on PoolFor(), and the others on workers(), as they touch the disk.
  Result<UploadTurn> OpenUpload(const Caller& caller, UploadWishes wishes);
  Status SetPaused(bool paused);
  Result<Rollback> RollBack(uint32_t round);

  // For the monitor.
  Readings Read();
  // The terms that most tasks have had or, before the first, those of a client with every codec.
  Result<Activity::Usage> MainUsage();
  Activity& activity() { return activity_; }
  std::shared_ptr<ServedVersion> served() const { return driver_->served(); }
  const ModelView& fixed_tensors() const { return store_->fixed(); }

  ThreadPool& workers() { return workers_; }
  const JobConfig& config() const { return config_; }
  spdlog::logger& log() { return *log_; }
  uint64_t job_id() const { return store_->job().id; }
  const std::string& admin_secret() const { return admin_secret_; }
  bool finished() const { return driver_->status().finished; }
  bool EveryoneKnowsOfFinish() {
    return lobby_.EveryoneKnowsOfFinish() && relays_.AllKnowOfFinish();
  }
  Status CheckServing() const { return driver_->CheckServing(); }
  // A stored model has changed under the server, which must stop.
  Status damage() const { return store_->damage(); }
  RelayDesk& relays() { return relays_; }

 private:
  Coordinator(JobConfig config, std::shared_ptr<spdlog::logger> log, std::unique_ptr<Store> store,
              JobCodecs codecs);

  Result<Capabilities> CheckEligible(const Caller& caller);
  Result<std::shared_ptr<const Terms>> TermsFor(const Caller& caller, bool evaluation);
  void WhenEncoded(const Caller& caller, const std::shared_ptr<ServedVersion>& served,
                   std::function<void()> work);
  Result<CheckInAnswer> Answer(const Caller& caller, bool evaluates, Lobby::Answer answer,
                               const std::shared_ptr<ServedVersion>& served);
  Result<Download> PackDownload(const Caller& caller, const DownloadWishes& wishes,
                                std::shared_ptr<ServedVersion> served);

  void PollSecure(const std::shared_ptr<const SecureDesk::Request>& request, Time until,
                  const std::stop_token& abandoned, const Reply<SecureDesk::Response>& reply);

  Result<UploadTurn> OpenSum(const Caller& relay, uint64_t assignment, uint64_t instance);

  const JobConfig config_;
  const std::shared_ptr<spdlog::logger> log_;
  const std::unique_ptr<Store> store_;
  const TicketOffice tickets_;
  const std::string admin_secret_;
  ThreadPool number_crunchers_;
  const EncodedModel::Workshop workshop_;
  EncodedModel frozen_;
  Patcher patcher_;
  Negotiator exact_negotiator_;  // For lossless evaluation.
  Negotiator negotiator_;
  TrafficMeter traffic_;
  Activity activity_;
  Lobby lobby_;
  SecureDesk secure_{config_, *store_, lobby_};

  UploadDesk uploads_;
  RelayDesk relays_{config_, *store_, lobby_, tickets_, traffic_, *log_};
  TrafficMeter relays_traffic_;  // Apart, so that the history has what clients moved.
  std::unique_ptr<Driver> driver_;
  // Last, since their jobs use the rest. Requests that need an encode queue for the one thread of
  // `encoder_`, so they keep no worker from uploads and renewals.
  ThreadPool encoder_{1};
  ThreadPool workers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_COORDINATOR_H_

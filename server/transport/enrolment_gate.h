#ifndef FEDPRESS_SERVER_TRANSPORT_ENROLMENT_GATE_H_
#define FEDPRESS_SERVER_TRANSPORT_ENROLMENT_GATE_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "core/thread_pool.h"
#include "proto/enrolment.pb.h"
#include "server/enrolment/enroller.h"
#include "server/transport/admission.h"

namespace fedpress {

// The call Enrol, for both doors. Its callers are strangers, so it limits their rate, and works on
// threads of its own: neither they nor a slow provider can keep a worker from a job. Thread-safe.
class EnrolmentGate {
 public:
  // Makes one attempt to get the answer, and may block. The second argument is the device's
  // address.
  using Registrar = std::function<Result<v1::EnrolResponse>(
      const v1::EnrolRequest&, const std::string& source, const std::stop_token&)>;

  // A root's registrar. `enroller` must outlive it.
  static Registrar DecideBy(Enroller& enroller);

  // `admission` must outlive this. A server without TLS has no registrar.
  EnrolmentGate(Admission& admission, Registrar registrar);
  ~EnrolmentGate() { Drain(); }

  // Fills in the response. It and the request must last until `done` is called, on any thread.
  void Handle(const Claim& claim, const v1::EnrolRequest& request, v1::EnrolResponse& response,
              const std::function<void(const Status&)>& done);

  // The first turns all calls away, and the second also waits for those under way.
  void Close() { closing_.request_stop(); }
  void Drain();

 private:
  Result<std::string> SourceOf(const Claim& claim, const v1::EnrolRequest& request);
  Status Queue(const std::string& source, std::function<void()> work);

  Admission& admission_;
  const Registrar registrar_;
  std::stop_source closing_;
  RateLimiter of_all_;
  RateLimiter of_each_address_;

  Mutex mutex_;
  size_t queued_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<ThreadPool> threads_ FEDPRESS_GUARDED_BY(mutex_);  // Null until they are needed.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_ENROLMENT_GATE_H_

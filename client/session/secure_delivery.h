#ifndef FEDPRESS_CLIENT_SESSION_SECURE_DELIVERY_H_
#define FEDPRESS_CLIENT_SESSION_SECURE_DELIVERY_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/private_report.h"
#include "client/session/round_limit.h"
#include "client/transport/transport.h"
#include "compression/manifest.h"
#include "compression/record_series.h"
#include "fedpress/client.h"
#include "privacy/noise_share.h"
#include "privacy/rounded_update.h"
#include "privacy/secure_client.h"

namespace fedpress::internal {

// Takes one update, or an evaluation's report, through secure aggregation, over as many attempts as
// its round needs.
class SecureDelivery {
 public:
  // Sends frames, with this header, and reports their progress.
  using Uploader = std::function<Result<v1::Receipt>(
      const v1::UploadHeader&,
      const std::function<Status(uint64_t first_chunk, const RecordSeries::FrameSink&)>&)>;

  // `values` are those of the manifest's uploaded tensors. They and the first two arguments must
  // outlive this.
  SecureDelivery(const ClientOptions& options, RoundLimit& round_limit, const v1::Task& task,
                 v1::UploadHeader header, const Manifest& manifest, std::vector<TensorView> values);

  // Goes on from where the last call stopped, up to the round's receipt. That is OUTDATED if the
  // round is on other terms than the task.
  Result<v1::Receipt> Continue(Transport& transport, const Uploader& upload,
                               const std::stop_token& stop);

  // What the latest attempt has sent, if it came that far.
  const std::optional<RoundedUpdate>& rounded() const { return rounded_; }

 private:
  struct ChunkLocation {
    uint32_t position;  // In the manifest.
    size_t tensor;      // In `values_`.
    uint32_t index;
  };

  v1::Receipt GiveUp(const std::string& reason) const;
  Status BeginAttempt(Transport& transport, const std::stop_token& stop);
  Status Answer(const v1::SecureResponse::Prompt& prompt);
  Status PrepareUpload(const std::string& token);
  Status DrawNoiseShare();
  Result<std::vector<uint32_t>> MaskedTallies() const;
  void Warn(const std::string& warning) const;
  void WarnOfUnboundNeighbours() const;
  void WarnOfClipping() const;
  ByteView Record(size_t chunk, bool only_for_size) const;

  const ClientOptions& options_;
  RoundLimit& round_limit_;
  const uint64_t job_id_;
  const v1::Privacy privacy_;
  const uint32_t min_cohort_;
  v1::UploadHeader header_;
  const HiddenReport report_;
  const Result<std::vector<uint32_t>> sum_words_;
  std::vector<TensorView> values_;  // With zeros for the sums, which go as words.
  std::vector<std::byte> zeros_;
  const std::string terms_;
  std::vector<ChunkLocation> chunks_;

  std::shared_ptr<const EnrolledIdentity> identity_;  // Of this attempt, if the client enrols.
  std::optional<SecureClient> protocol_;
  v1::SecureRequest request_;
  std::optional<RoundedUpdate> rounded_;
  std::optional<NoiseShare> noise_share_;
  RecordSeries series_;
  std::optional<v1::UploadHeader> upload_;  // While the masked update is still to be sent.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_SECURE_DELIVERY_H_

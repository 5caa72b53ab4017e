// Secure rounds through the server's threads, with no transport.

#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "compression/chunking.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "privacy/ring.h"
#include "privacy/rounded_update.h"
#include "privacy/secure_client.h"
#include "server/host/start_up.h"
#include "server/storage/layout.h"
#include "tests/support/plain_calls.h"
#include "tests/support/test_job.h"

namespace fedpress {
namespace {

SecureExchange::Response Exchange(Job& server, const Caller& caller,
                                  const SecureExchange::Request& request) {
  const auto response = std::make_shared<std::promise<Result<SecureExchange::Response>>>();
  server.api().clients.Secure(caller, request, std::chrono::minutes(1), {},
                              [response](auto reply) { response->set_value(std::move(reply)); });
  return *response->get_future().get();
}

void UploadMasked(Job& server, const Caller& caller, const SecureClient& protocol,
                  const TensorView& update) {
  const RoundedUpdate rounded({update}, protocol.grid(), 1, std::nullopt);
  const int bits = protocol.grid().accord.ring_bits();
  std::vector<std::string> frames;
  for (uint32_t index = 0; index < ChunkCount(update.type); ++index) {
    std::vector<uint32_t> codes(ChunkAt(update.type, index).count);
    std::vector<std::byte> packed(kernels::PackedBytes(codes.size(), bits));
    rounded.Codes(0, index, codes);
    protocol.masks().AddTo(index, codes);
    PackRing(codes, bits, packed);
    frames.emplace_back(AsText(SerializeRecord({0, index, kMaskedCodecId, packed})));
  }
  std::vector<uint32_t> tallies = Tallies().ToCodes();
  protocol.masks().AddTo(Masks::kTallyChunk, tallies);
  EXPECT_EQ(
      *Send(server, caller, frames, {.update_id = 1, .report = {1}, .masked_tallies = tallies}),
      Verdict::kAccepted);
}

// Returns once the round is committed; or, for a client that drops out, just before its upload.
void TakePartSecurely(
    Job& server, const std::string& name, float step, bool drops_out,
    const std::function<void()>& before_unmasking = [] {}) {
  Offer offer;
  const Caller caller = TaskFor(server, name, &offer);
  const std::vector<float> values(kPlainModelSize, step);
  const TensorView update{*TensorType::Of(DType::kF32, {kPlainModelSize}),
                          std::as_bytes(std::span(values))};
  SecureClient protocol({.occasion = {server.api().clients.job_id(), offer.round->version}});
  SecureExchange::Request request{.from = {.update_id = 1, .report = {1}},
                                  .answer = *protocol.Advertise()};
  while (true) {
    const SecureExchange::Response response = Exchange(server, caller, request);
    ASSERT_FALSE(std::holds_alternative<SecureExchange::Again>(response));
    if (const auto* verdict = std::get_if<Verdict>(&response)) {
      EXPECT_EQ(*verdict, Verdict::kAccepted);
      return;
    }
    const auto* prompt = std::get_if<SecureExchange::Prompt>(&response);
    if (prompt == nullptr) continue;
    request.answer = *protocol.Answer(AsBytes(prompt->bytes), std::span(&update, 1));
    request.attempt = protocol.grid().accord.attempt();
    request.step = protocol.step();
    if (request.step == SecureStep::REVEAL_UPDATE) before_unmasking();
    if (request.step != SecureStep::UPDATE) continue;
    if (drops_out) return;
    UploadMasked(server, {name, prompt->upload_token}, protocol, update);
  }
}

TEST(SecureRounds, SumRacingClientsOfWhichOneDropsOut) {
  TestJob job(ZeroModel(),
              "clients_per_round = 4\n[privacy]\nsecure_aggregation = true\nbits = 16\n"
              "step_timeout = '3s'");
  const std::unique_ptr<Job> server = *job.Open();
  server->Start("nowhere");
  {
    std::deque<std::jthread> clients;
    for (int number = 0; number < 4; ++number) {
      clients.emplace_back([&, number] {
        for (const int round : {1, 2}) {
          TakePartSecurely(*server, std::to_string(number), static_cast<float>(number),
                           /*drops_out=*/round == 2 && number == 3);
        }
      });
    }
  }
  EXPECT_THAT(AsDoubles(job.ModelAfter(2).tensors.at("w")),
              testing::Each(testing::DoubleNear(1.5 + 1, 1e-3)));
}

TEST(SecureRounds, KeepAnUnmaskedSumWhileTheSpoolCannotBeRead) {
  TestJob job(ZeroModel(),
              "clients_per_round = 3\n[privacy]\nsecure_aggregation = true\nbits = 16");
  const std::unique_ptr<Job> server = *job.Open();
  server->Start("nowhere");
  const uint64_t version = job.AwaitRound(0).head.version;
  const Path spool = job.dir / "state" / "epoch-000001" / SpoolName(SideVersion(version));
  const Path aside = job.dir / "aside";
  std::once_flag once;
  const auto break_spool = [&] {
    std::call_once(once, [&] {
      rename(spool, aside);
      create_symlink(spool, spool);
    });
  };
  {
    std::deque<std::jthread> clients;
    for (const char* name : {"a", "b", "c"})
      clients.emplace_back([&, name] { TakePartSecurely(*server, name, 2, false, break_spool); });
    EXPECT_TRUE(Eventually([&] { return job.Log().find("is held up") != std::string::npos; }));
    remove(spool);
    rename(aside, spool);
  }
  EXPECT_THAT(job.Log(), testing::Not(testing::HasSubstr("fresh keys")));
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")),
              testing::Each(testing::DoubleNear(2, 1e-3)));
}

}  // namespace
}  // namespace fedpress

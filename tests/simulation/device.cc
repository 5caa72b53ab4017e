#include "tests/simulation/device.h"

#include <spdlog/logger.h>

#include "compression/negotiation.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

constexpr int64_t kWeightsInTensor = 3;

}  // namespace

Model Device::FirstModel() {
  Model model;
  for (const char* name : {"a", "b"})
    model.tensors.emplace(name,
                          MakeTensor({kWeightsInTensor}, std::vector<float>(kWeightsInTensor)));
  return model;
}

Device::Device(std::string name, std::vector<Machine*> servers, Surroundings& world, Ledger& ledger)
    : identity_{.name = std::move(name),
                .capabilities =
                    Capabilities{.evaluates = true, .features = {kClientNoiseFeature}}.Serialize()},
      servers_(std::move(servers)),
      world_(world),
      ledger_(ledger),
      server_(servers_[world.dice.Below(servers_.size())]) {}

void Device::Act() {
  if (is_polling_) return;
  if (ByChance(server_->job() != nullptr ? 40 : 4)) {
    server_->streams().erase(identity_.name);
    server_ = servers_[world_.dice.Below(servers_.size())];
  }
  Job* job = server_->job();
  if (job == nullptr) return;
  if (!task_ && last_task_ && ByChance(15)) task_ = last_task_;
  if (!task_) return CheckIn(*job);

  if (ByChance(60)) {
    if (world_.dice.OneIn(2)) std::ignore = job->api().clients.Release(task_->caller);
    return DropTask();
  }
  if (ByChance(12)) server_->streams().erase(identity_.name);
  Upload(*job);
}

// A server that stops or crashes still ends the poll, as a broken connection would.
void Device::CheckIn(Job& job) {
  is_polling_ = true;
  const Milliseconds patience(world_.dice.OneIn(3) ? 0 : 1000);
  job.api().clients.CheckIn(identity_, patience, {}, [this](const Result<CheckInAnswer>& answer) {
    is_polling_ = false;
    if (server_->job() != nullptr && answer.ok() && std::holds_alternative<Offer>(*answer))
      Take(std::get<Offer>(*answer));
  });
}

void Device::Take(const Offer& offer) {
  Dice& dice = world_.dice;
  task_ = {identity_,
           offer.terms->manifest_id,
           {.id = dice.Next() % 1'000'000'000'000 + 1,
            .client = identity_.name,
            .round = offer.round->number,
            .is_evaluation = offer.round->is_evaluation(),
            .change = static_cast<float>((1 + dice.Below(8)) * (dice.OneIn(2) ? 1 : -1)),
            .examples = 1 + dice.Below(3)}};
  task_->caller.token = offer.token;
  ledger_.NoteMade(task_->update);
  world_.log->info("* {} makes update {} for {} {} at {}", identity_.name, task_->update.id,
                   task_->update.is_evaluation ? "the evaluation of round" : "round",
                   task_->update.round, server_->name());
}

// One step of the upload: its header, or one tensor.
void Device::Upload(Job& job) {
  Task& task = task_.value();
  std::map<std::string, UploadStream>& streams = server_->streams();
  UploadStep step = std::nullopt;
  if (const auto stream = streams.find(identity_.name); stream != streams.end()) {
    const std::vector<float> change(kWeightsInTensor, task.update.change);
    step = stream->second.Add(AsBytes(PlainRecord(task.next_frame++, 0, change)));
  } else if (auto opened = job.api().uploads.Open(
                 task.caller, {task.manifest_id, task.update.id, {task.update.examples}});
             opened.ok()) {
    step = opened->Begin();
    task.next_frame = static_cast<uint32_t>(opened->progress().chunks);
    streams.emplace(identity_.name, *std::move(opened));
  }
  if (step.ok() && !*step) return;
  streams.erase(identity_.name);
  if (server_->job() == nullptr) return;  // It crashed before it could answer.
  if (!step.ok()) {
    world_.log->info("* {} fails update {}: {}", server_->name(), task.update.id,
                     step.status().message());
    // The SDK would not try these again. They come for the tasks of a round that was rolled back.
    if (step.status().code() == StatusCode::kInvalidArgument) DropTask();
    return;
  }
  const Verdict verdict = step->value();
  if (verdict == Verdict::kProvisional) return;
  world_.log->info("* {} gives update {} verdict {}", server_->name(), task.update.id,
                   static_cast<int>(verdict));
  Job* root = servers_[0]->job();
  const bool is_receipt_lost = ByChance(8);
  // A client that never hears of a refusal sends the update again, and a restarted server, whose
  // round has not closed yet, may take it.
  if (verdict == Verdict::kAccepted || !is_receipt_lost) {
    ledger_.NoteVerdict(task.update.id, verdict, server_ == servers_[0],
                        root != nullptr ? root->view().round()->number : task.update.round);
  }
  if (is_receipt_lost) return;
  last_task_ = verdict == Verdict::kAccepted ? task_ : std::nullopt;
  DropTask();
}

void Device::DropTask() {
  server_->streams().erase(identity_.name);
  task_.reset();
}

}  // namespace fedpress

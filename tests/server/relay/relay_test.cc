// A root and its relays with all their threads, and no transport between them.

#include <sys/resource.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <future>
#include <memory>
#include <thread>

#include "server/host/start_up.h"
#include "server/relay/relay_loop.h"
#include "server/storage/layout.h"
#include "tests/support/direct_root.h"
#include "tests/support/plain_calls.h"
#include "tests/support/test_job.h"

namespace fedpress {
namespace {

class ThreadedRoot final : public DirectRoot {
 public:
  explicit ThreadedRoot(Job& root) : root_(root) {}

 private:
  Status Upload(const Caller& relay, const std::vector<std::string>& frames,
                const UploadRequest& request) override {
    return fedpress::Send(root_, relay, frames, request).status();
  }

  Result<std::string> Call(RelayCall kind, const std::string& body,
                           const std::stop_token& stop) override {
    const auto answer = std::make_shared<std::promise<Result<std::string>>>();
    root_.api().relays.Call(kind, "r", AsBytes(body), stop,
                            [answer](auto reply) { answer->set_value(std::move(reply)); });
    return answer->get_future().get();
  }

  Job& root_;
};

class LocalRelay {
 public:
  LocalRelay(Job& root, TestJob& job, const std::string& folder)
      : root_(root),
        mirror_(*Mirror::Open(job.dir / folder)),
        start_{root_, mirror_, *root_.Sync({}, {}), is_outdated_} {
    JobConfig config = *job.ReadConfig();
    config.is_relay = true;
    config.state_dir = job.dir / folder;
    config.tls.relays.clear();
    config.tls.revoked = mirror_.folder() / "revoked.toml";
    auto store = *Store::OpenMirror(config.state_dir, *mirror_.Fetch(start_.first.head, root_, {}));
    server = *Job::Create(config, std::move(store), job.Resources(), &start_);
    server->Start("nowhere");
  }
  ~LocalRelay() { server.reset(); }

  std::unique_ptr<Job> server;

 private:
  ThreadedRoot root_;
  Mirror mirror_;
  std::atomic<bool> is_outdated_ = false;
  RelayStart start_;
};

// While this lives, the process can write to no file, as on a full disk.
class FullDisk {
 public:
  FullDisk() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &limit_);
    const rlimit none{0, limit_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &none);
  }
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &limit_);
    std::ignore = std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit limit_{};
};

// As the SDK does: it repeats the upload until the receipt is final.
void TakePartThrough(Job& server, const std::string& name, float step) {
  const Caller caller = TaskFor(server, name);
  Verdict verdict = Verdict::kProvisional;
  EXPECT_TRUE(Eventually([&] {
    verdict = *Deliver(server, caller, PlainUpdate(step));
    return verdict != Verdict::kProvisional;
  }));
  EXPECT_EQ(verdict, Verdict::kAccepted);
}

TEST(Relays, AddUpRacingClientsBeforeAndAfterARollback) {
  TestJob job(ZeroModel(), "clients_per_round = 5\n[tls]\nrelays = ['r']");
  const std::unique_ptr<Job> root = *job.Open();
  root->SetTrust({}, "");
  root->Start("nowhere");
  const LocalRelay first(*root, job, "first");
  const LocalRelay second(*root, job, "second");
  const auto run_rounds = [&](int rounds, float scale) {
    std::deque<std::jthread> clients;
    for (Job* server : {root.get(), first.server.get(), first.server.get(), second.server.get(),
                        second.server.get()}) {
      clients.emplace_back([=, number = clients.size()] {
        for (int round = 0; round < rounds; ++round)
          TakePartThrough(*server, std::to_string(number), scale * static_cast<float>(number));
      });
    }
  };
  const auto weights_after = [&](uint32_t round) {
    return AsDoubles(job.ModelAfter(round).tensors.at("w"));
  };

  run_rounds(3, 1);
  EXPECT_THAT(weights_after(3), testing::Each(6));
  ASSERT_OK(root->api().admins.RollBack(1));
  ASSERT_TRUE(Eventually([&] {
    return first.server->view().round()->version == root->view().round()->version &&
           second.server->view().round()->version == root->view().round()->version;
  }));
  run_rounds(2, 10);
  EXPECT_THAT(weights_after(3), testing::Each(42));
}

TEST(Relays, DoNotRefuseAnUpdateThatTheRootHasCounted) {
  TestJob job(ZeroModel(), "clients_per_round = 2\n[tls]\nrelays = ['r']");
  const std::unique_ptr<Job> root = *job.Open();
  root->SetTrust({}, "");
  root->Start("nowhere");
  const Caller moving = TaskFor(*root, "a");
  ASSERT_EQ(*Deliver(*root, moving, PlainUpdate(1), {1}, /*update_id=*/1), Verdict::kAccepted);

  const LocalRelay relay(*root, job, "relay");
  EXPECT_EQ(*Deliver(*relay.server, moving, PlainUpdate(9), {1}, 2), Verdict::kProvisional);
  EXPECT_EQ(*Deliver(*relay.server, moving, PlainUpdate(1), {1}, 1), Verdict::kProvisional);
  TakePartThrough(*root, "b", 3);
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")), testing::Each(2));
  EXPECT_TRUE(Eventually([&] {
    return *Deliver(*relay.server, moving, PlainUpdate(1), {1}, 1) == Verdict::kAccepted;
  }));
  EXPECT_EQ(*Deliver(*relay.server, moving, PlainUpdate(9), {1}, 2), Verdict::kDuplicate);
}

TEST(Relays, DoNotAcknowledgeAnUpdateThatHasBeenRolledBack) {
  TestJob job(ZeroModel(), "clients_per_round = 1\n[tls]\nrelays = ['r']");
  const std::unique_ptr<Job> root = *job.Open();
  root->SetTrust({}, "");
  root->Start("nowhere");
  const LocalRelay relay(*root, job, "relay");
  const Caller caller = TaskFor(*relay.server, "a");
  const auto verdict_of = [&](Job& server) { return *Deliver(server, caller, PlainUpdate(1)); };
  ASSERT_TRUE(Eventually([&] { return verdict_of(*relay.server) == Verdict::kAccepted; }));

  ASSERT_OK(root->api().admins.RollBack(0));
  ASSERT_TRUE(Eventually(
      [&] { return relay.server->view().round()->version == root->view().round()->version; }));
  EXPECT_EQ(verdict_of(*root), Verdict::kTooLate);
  EXPECT_EQ(verdict_of(*relay.server), Verdict::kTooLate);
}

// The round opens again with its updates, so "not counted" would be a lie.
TEST(Relays, GetNoVerdictWhileAFailedRollbackKeepsTheRoundShut) {
  TestJob job(ZeroModel(), "clients_per_round = 2\n[tls]\nrelays = ['r']");
  const std::unique_ptr<Job> root = *job.Open();
  root->SetTrust({}, "");
  root->Start("nowhere");
  TakePartThrough(*root, "a", 1);
  TakePartThrough(*root, "b", 1);
  ASSERT_EQ(*Deliver(*root, TaskFor(*root, "a"), PlainUpdate(2), {1}, /*update_id=*/7),
            Verdict::kAccepted);

  // With a file in the place of its spool, the round cannot open again either.
  const uint64_t version = root->view().round()->version;
  const Path spool = EpochFolders(job.ReadConfig()->state_dir)->back() / SpoolName(version);
  std::filesystem::rename(spool, job.dir / "aside");
  ASSERT_OK(WriteFile(spool, ""));
  std::optional<FullDisk> full(std::in_place);
  const Status rollback = root->api().admins.RollBack(0).status();
  full.reset();
  EXPECT_FAILS(rollback, "the rollback has failed");
  ThreadedRoot asked(*root);
  EXPECT_FAILS(asked.Settle(version, {"a"}, {}), "in the middle of a rollback");

  std::filesystem::remove(spool);
  std::filesystem::rename(job.dir / "aside", spool);
  TakePartThrough(*root, "b", 4);
  EXPECT_THAT(AsDoubles(job.ModelAfter(2).tensors.at("w")), testing::Each(4));
  EXPECT_TRUE(Eventually([&] { return asked.Settle(version, {"a"}, {}).ok(); }));
  EXPECT_THAT(*asked.Settle(version, {"a"}, {}), testing::ElementsAre(7));
}

}  // namespace
}  // namespace fedpress

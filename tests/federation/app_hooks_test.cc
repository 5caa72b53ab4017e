// An app's own HTTP client and key. The client here is cpp-httplib's, so libcurl has no part.

#include <httplib.h>

#include <atomic>
#include <list>
#include <thread>

#include "core/http.h"
#include "core/pem.h"
#include "fedpress/c_api.h"
#include "server/auth/certificates.h"
#include "tests/federation/federation.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

// It always speaks plain HTTP, as a proxy that has ended TLS does.
httplib::Result SendPlainly(const std::string& method, const std::string& url,
                            const HttpHeaders& headers, std::string_view body) {
  const UrlParts parts = SplitUrl(url);
  const Address server = Url::Parse(parts.origin)->address;
  httplib::Client client(server.host, server.port);
  client.set_read_timeout(1min);
  httplib::Request request;
  request.method = method;
  request.path = parts.target;
  request.headers = {headers.begin(), headers.end()};
  request.body = body;
  return client.send(request);
}

void FinishCall(HttpCall& call) {
  const HttpRequest& request = call.request();
  const httplib::Result result =
      SendPlainly(request.method, request.url, request.headers, request.body);
  if (!result) return call.Finish(Unavailable("no response"));
  call.SetHead(result->status, {result->headers.begin(), result->headers.end()});
  call.AddBody(result->body);
  call.Finish({});
}

// Gives each call a thread, as an asynchronous stack would, and heeds no cancellation.
class Threads {
 public:
  void Start(std::function<void()> work) {
    const MutexLock lock(mutex_);
    threads_.emplace_back(std::move(work));
  }

 private:
  Mutex mutex_;
  std::list<std::jthread> threads_ FEDPRESS_GUARDED_BY(mutex_);
};

Model LargeZeros() {
  return ModelOf({{"w", MakeTensor<float>({1'000'000}, std::vector<float>(1'000'000))}});
}

constexpr const char* kLossless =
    "clients_per_round = 1\n[compression]\ndownload = 'none'\nupload = 'none'";

ClientOptions OptionsWith(const Federation& job, HttpClient http) {
  return {.server = job.url(), .insecure = true, .name = "a", .http = std::move(http)};
}

TEST(AppHooks, AnAsynchronousClientTrainsAndItsCallsNeedNotEndForATimeout) {
  Threads threads;
  const Federation job(LargeZeros(), std::string("rounds = 2\n") + kLossless);
  std::vector<std::shared_ptr<HttpCall>> stuck;
  std::atomic<bool> is_stuck = true;
  int aborts = 0;
  Client client = *Client::Create(OptionsWith(job, [&](const std::shared_ptr<HttpCall>& call) {
    if (!is_stuck) return threads.Start([call] { FinishCall(*call); });
    if (call->request().url.ends_with("CheckIn"))
      stuck.emplace_back(call)->OnCancel([&] { ++aborts; });
  }));

  EXPECT_EQ(client.NextTask(50ms).status().code(), StatusCode::kDeadlineExceeded);
  ASSERT_EQ(stuck.size(), 1);
  EXPECT_TRUE(stuck[0]->cancelled());
  EXPECT_EQ(aborts, 1);
  EXPECT_FALSE(stuck[0]->AddBody("too late"));

  is_stuck = false;
  TakePart(client, Add({1}));
  TakePart(client, Add({2}));
  EXPECT_THAT(AsDoubles(job.ModelAfter(2).tensors.at("w")), testing::Each(3));
}

TEST(AppHooks, ACallThatIsDroppedOrOverlongOrDistrustedFailsWithItsCause) {
  const Federation job(LargeZeros(), kLossless);
  const auto outcome_with = [&](HttpClient http) {
    ClientOptions options = OptionsWith(job, std::move(http));
    options.give_up_after = 0ms;
    Client client = *Client::Create(std::move(options));
    Result<std::optional<Task>> task = client.NextTask();
    return task.ok() ? task->value().Fetch().status() : task.status();
  };
  EXPECT_FAILS(outcome_with([](const auto& /*call*/) {}), "dropped the call");
  const Status distrusted =
      outcome_with([](const auto& call) { call->Finish(Unauthenticated("not pinned")); });
  EXPECT_EQ(distrusted.code(), StatusCode::kUnauthenticated);
  EXPECT_FAILS(distrusted, "not pinned");

  size_t taken = 0;
  EXPECT_FALSE(outcome_with([&](const std::shared_ptr<HttpCall>& call) {
                 if (call->request().url.ends_with("Watch")) return;
                 if (call->request().method != "GET") return FinishCall(*call);
                 call->SetHead(200, {});
                 for (taken = 0; call->AddBody(std::string(1000, 'x'));) taken += 1000;
               }).ok());
  EXPECT_THAT(taken, testing::AllOf(testing::Gt(1'000'000), testing::Le(kMaxFrameBytes)));
}

TEST(AppHooks, BothNeedAUrl) {
  ClientOptions options{.server = "localhost:1", .insecure = true, .name = "a"};
  options.http = [](const auto& /*call*/) {};
  EXPECT_FAILS(Client::Create(options), "an HTTP client needs a URL");
  options.http = nullptr;
  options.sign = SignerWith("");
  EXPECT_FAILS(Client::Create(options), "a signing callback needs a URL");
}

void StartInC(void* threads, fedpress_http_call* call) {
  static_cast<Threads*>(threads)->Start([call] {
    HttpHeaders headers;
    const char* name = nullptr;
    const char* value = nullptr;
    while (fedpress_http_header(call, headers.size(), &name, &value))
      headers.emplace_back(name, value);
    size_t bytes = 0;
    const auto* body = static_cast<const char*>(fedpress_http_body(call, &bytes));
    EXPECT_GT(fedpress_http_timeout_ms(call), 0);
    const httplib::Result result =
        SendPlainly(fedpress_http_method(call), fedpress_http_url(call), headers, {body, bytes});
    if (!result) return fedpress_http_finish(call, FEDPRESS_UNAVAILABLE, nullptr);
    for (const auto& [key, text] : result->headers)
      fedpress_http_add_header(call, key.c_str(), text.c_str());
    fedpress_http_set_status(call, result->status);
    const fedpress_code added =
        fedpress_http_add_body(call, result->body.data(), result->body.size());
    EXPECT_TRUE(added == FEDPRESS_OK || added == FEDPRESS_CANCELLED);
    fedpress_http_finish(call, FEDPRESS_OK, nullptr);
  });
}

struct Keystore {
  static size_t Sign(void* self, const void* message, size_t bytes, void* signature) {
    const auto& store = *static_cast<const Keystore*>(self);
    if (store.is_locked) return 0;
    return store.sign({static_cast<const char*>(message), bytes})
        ->copy(static_cast<char*>(signature), FEDPRESS_MAX_SIGNATURE_BYTES);
  }

  Signer sign;
  std::atomic<bool> is_locked = true;
};

TEST(AppHooks, ACAppLendsItsHttpClientAndItsKeystore) {
  Threads threads;
  TestJob job(ModelOf({{"w", MakeTensor<float>({1}, {1})}}), "rounds = 1\nclients_per_round = 1");
  const Identity authority = *MakeAuthority();
  const Identity own = *IssueServerIdentity(authority, {"localhost"});
  const Identity device = *IssueClientIdentity(authority, {.name = "device"});
  ASSERT_OK(MakeDirectories(job.dir / "tls"));
  job.dir.Write("tls/ca.crt", authority.certificate);
  job.dir.Write("tls/server.crt", own.certificate);
  job.dir.Write("tls/server.key", own.key);
  ASSERT_OK(job.ReadConfig());
  const JobConfig config = *ReadJobFile(
      job.dir / "job.toml",
      {{"server.insecure", "false"}, {"server.https", "127.0.0.1:0"}, {"https.tls", "false"}});
  const auto server = *Server::Start(config, {job.log, *job.pools});
  const std::string url = "https://" + server->address(Door::kHttps).ToString();

  Keystore keystore{SignerWith(device.key)};
  fedpress_options* options = nullptr;
  fedpress_client* client = nullptr;
  ASSERT_EQ(fedpress_options_from_pem(url.c_str(), "", device.certificate.c_str(), "", &options),
            FEDPRESS_OK);
  fedpress_options_set_http_client(options, StartInC, &threads);
  EXPECT_EQ(fedpress_client_new(options, &client), FEDPRESS_INVALID_ARGUMENT);
  EXPECT_THAT(fedpress_last_error(), testing::HasSubstr("a key, or a signing callback"));
  fedpress_options_set_signer(options, Keystore::Sign, &keystore);
  ASSERT_EQ(fedpress_client_new(options, &client), FEDPRESS_OK);
  fedpress_options_free(options);

  fedpress_task* task = nullptr;
  EXPECT_EQ(fedpress_client_next_task(client, 60'000, &task), FEDPRESS_UNAUTHENTICATED);
  keystore.is_locked = false;
  ASSERT_EQ(fedpress_client_next_task(client, 60'000, &task), FEDPRESS_OK) << fedpress_last_error();
  EXPECT_FALSE(fedpress_task_resumed(task));
  EXPECT_EQ(fedpress_client_held_version(client), 0);

  float weight = 0;
  const int64_t shape = 1;
  bool accepted = false;
  fedpress_model* model = nullptr;
  fedpress_model_new(&model);
  fedpress_model_add(model, "w", "F32", &shape, 1, &weight, sizeof(weight));
  ASSERT_EQ(fedpress_task_fetch(task, model, 60'000), FEDPRESS_OK);
  EXPECT_EQ(fedpress_client_held_version(client), fedpress_task_version(task));
  weight += 2;
  EXPECT_EQ(fedpress_task_submit(task, model, 1, 60'000, &accepted), FEDPRESS_OK);
  EXPECT_FALSE(fedpress_client_pending(client, nullptr, nullptr, nullptr));
  EXPECT_EQ(fedpress_client_discard_pending(client), FEDPRESS_OK);
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")), testing::ElementsAre(3));
  EXPECT_EQ(job.AwaitRound(1).head.record.participants.at(0).name, "device");
  fedpress_model_free(model);
  fedpress_task_free(task);
  fedpress_client_free(client);
}

}  // namespace
}  // namespace fedpress

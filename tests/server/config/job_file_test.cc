#include <cmath>
#include <regex>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "server/config/job_tensors.h"
#include "tests/support/test_job.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

Result<JobConfig> Read(const std::string& text) {
  return ReadJobFile(TempDir().Write("job.toml", text));
}

// The lines of `more` are numbered from 3.
Result<JobConfig> ReadWith(const std::string& more) { return Read("[job]\nmodel = 'm'\n" + more); }

TEST(JobFile, NeedsOnlyTheModel) {
  const TempDir dir;
  const JobConfig config = *ReadJobFile(dir.Write("job.toml", "job.model = 'm.safetensors'"));
  EXPECT_EQ(config.model, std::vector{dir / "m.safetensors"});
  EXPECT_EQ(config.state_dir, dir / "state");
  EXPECT_EQ(config.listen.ToString(), "127.0.0.1:7878");
  EXPECT_FALSE(config.insecure);
  EXPECT_EQ(config.round_rules.min_clients, 10);
  EXPECT_EQ(config.upload.at(0).text, "quant:zero=exact");
  EXPECT_FAILS(Read(""), "job.model: required");
}

TEST(JobFile, ReadsWhatWindowsSavesAndPeopleType) {
  const JobConfig config = *Read(
      "\xef\xbb\xbf[job]\r\nmodel = ['ü 1', 'b']\r\nrounds = 7.0\r\nround_timeout = '1.5 h'\r\n");
  EXPECT_EQ(config.model.at(0).filename(), "ü 1");
  EXPECT_EQ(config.rounds, 7);
  EXPECT_EQ(config.round_rules.timeout, 90min);
}

TEST(JobFile, NamesTheLineTheKeyAndTheNearestRightOne) {
  EXPECT_FAILS(ReadWith("client_per_round = 3"),
               "job.toml:3:", R"(did you mean "clients_per_round")");
  EXPECT_FAILS(ReadWith("timeout = '1m'"), R"(did you mean "round_timeout")");
  EXPECT_FAILS(ReadWith("\n[sever]"), ":4:", R"(did you mean "server")");
  EXPECT_FAILS(ReadWith("listen = 'a:1'"), ":3:", "belongs in [server]");
  EXPECT_FAILS(Read("[job]\nmodle = 'm'"), ":2:", R"(did you mean "model")");
  EXPECT_FAILS(ReadWith("rounds = 2.5"), ":3: job.rounds", "whole number", "2.5");
  EXPECT_FAILS(ReadWith("rounds = '3'"), ":3: job.rounds", "the string");
  EXPECT_FAILS(ReadWith("rounds = 0"), ":3: job.rounds", "from 1");
  EXPECT_FAILS(ReadWith("round_timeout = 600"), ":3: job.round_timeout", "unit");
  EXPECT_FAILS(ReadWith("round_timeout = 10m"), ":3: round_timeout", "not valid TOML");
  EXPECT_FAILS(ReadWith("min_clients = 11"), ":3: job.min_clients", "clients_per_round");
  EXPECT_FAILS(ReadWith("[server]\nlisten = '7878'"), ":4: server.listen", "host and port");
  EXPECT_FAILS(ReadWith("[aggregation]\nstrategy = 'fedav'"), ":4:", R"(did you mean "fedavg")");
  EXPECT_FAILS(ReadWith("[compression]\nupload = ['qant']"), ":4: compression.upload", "\"quant\"");
  EXPECT_FAILS(ReadWith("[compression]\nupload = []"), ":4:", "one or more");
  EXPECT_FAILS(ReadWith("[layer]\nmatch = 'a'"), ":3:", "[[layer]]");
  EXPECT_FAILS(ReadWith("[[layer]]\nrole = 'frozen'"), ":3: layer.match: required");
  EXPECT_FAILS(ReadWith("[[layer]]\nmatch = 'a'\nrole = 'froze'"), ":5: layer.role", "\"frozen\"");
  EXPECT_FAILS(ReadWith("[[layer]]\nmatch = 'a'\nrole = 'frozen'\nupload = 'none'"),
               ":6:", "no upload");
  EXPECT_FAILS(ReadWith("[[layer]]\nmatch = 'a'\nrole = 'buffer'\nupload = 'quant'"),
               ":6:", "lossless");
}

TEST(JobFile, WarnsOfWhatIsAllowedButProbablyNotMeant) {
  for (const auto& [text, warning] : std::map<std::string, std::string>{
           {"rounds = 1.000", ":3: job.rounds: 1.000 means 1"},
           {"clients_per_round = 20.000  # a comment\n", "write 20000"},
           {"[job.config]\nround_timeout = '1h'", ":4: job.config.round_timeout: this does not"},
           {"rounds = 5\n[job.config]\nrounds = 50", "does not set job.rounds"},
           {"[job.config]\nsecure_aggregation = true", "[privacy]"},
           {"[job.config]\nclip_norm = 1\nepsilon = 8", "privacy.clip_norm"},
           {"[job.config]\nserver.insecure = true", "does not set server.insecure"},
           {"[selection.require]\nwait = '30s'", "does not set selection.wait"},
           {"[selection.require]\napp = '==2.1'", "exactly \"==2.1\""},
           {"[selection.require]\nregion = 'eu, uk'", "a choice is written"},
           {"[server]\nstate_dir = '~/state'", ":4: server.state_dir: ~ does not"},
           {"[server]\nstate_dir = '$HOME/state'", "variables are not expanded"},
           {"[server]\nstate_dir = 's3://bucket'", "URL"},
           {"[server]\nstate_dir = 'state '", "space"},
           {"[server]\nstate_dir = \"runs\\new\"", "backslash"},
           {"[tls]\nrevoked = '~/revoked.toml'", "tls.revoked: ~"},
           {"[tls]\nadmins = ['admin ']", "no certificate can have this name"},
           {"[tls]\nadmins = 'a, b'", "is one name"},
           {"[evaluation]\ncommand = ['python3', '~/a.py']", "no shell"}}) {
    EXPECT_THAT(Joined(ReadWith(text)->warnings), testing::HasSubstr(warning));
  }
}

TEST(JobFile, WarnsOfNothingInWhatAppsCommonlyAskFor) {
  EXPECT_THAT(ReadWith(R"(rounds = 20.0
      clients_per_round = 1e3
      config = {rounds = 20.0, seed = 1, model = 'a', learning_rate = 1.000, epsilon = 1e-8}
      [selection.require]
      app = '>=2.1, <3')")
                  ->warnings,
              testing::IsEmpty());
}

TEST(JobFile, RefusesCodecsWhereTheyWouldDoHarm) {
  const auto with = [](const std::string& line) { return ReadWith("[compression]\n" + line); };
  EXPECT_FAILS(with("upload = 'quant:bits=2'"), ":4:", "more error than signal", "entropy:bits=2");
  EXPECT_FAILS(with("download = 'quant:bits=1'"), "entropy:bits=1");
  EXPECT_FAILS(with("upload = 'quant:bits=9'"), "bits must be a whole number from 1 to 8");
  EXPECT_FAILS(with("upload = 'quant:bits=2,block=100000'"), "more error than signal");
  EXPECT_FAILS(with("download = 'quant:bits=1,block=64,round=stochastic'"),
               "more error than signal");
  EXPECT_OK(with("upload = 'QUANT: bits = 2, block = 64'"));
  for (const std::string spec : {"topk", "threshold", "diff_sparse_quant", "entropy:bits=0.5"}) {
    EXPECT_FAILS(with("download = '" + spec + "'"), "compression.download", "suits only updates");
    EXPECT_OK(with(fmt::format("upload = '{0}'\npatch = '{0}'", spec)));
  }
  EXPECT_FAILS(with("patch = 'quant:round=stochastic'"), "compression.patch", "at random");
  EXPECT_FAILS(with("plugins = ['" OTHER_VERSION_LIBRARY "']"), ":4: compression.plugins",
               "interface version 2");
}

// For each tensor, "role download upload" with the first choice of codec.
Result<std::map<std::string, std::string>> Resolve(const std::string& rules, float last_bias = 0) {
  Model model;
  for (const char* name : {"body.weight", "head.weight", "bn.running_var"}) {
    model.tensors.emplace(name, MakeTensor({2000}, Gaussian(2000, 1)));
  }
  model.tensors.emplace("head.bias", MakeTensor<float>({2}, {0, last_bias}));
  model.tensors.emplace("steps", MakeTensor<int64_t>({}, {1}));
  model.tensors.emplace("fp8", Tensor(*TensorType::Named("F8_E4M3", {2000}, 2000)));
  const TestJob job(model, rules);
  const JobConfig config = *job.ReadConfig();
  ASSIGN_OR_RETURN(const JobTensors tensors, JobTensors::Resolve(config, *MapModel(config.model)));
  std::map<std::string, std::string> resolved = {{"warnings", Joined(tensors.warnings)}};
  for (size_t i = 0; i < tensors.slots.size(); ++i) {
    resolved[tensors.slots[i].name] =
        fmt::format("{} {} {}", NameOf(tensors.slots[i].role), tensors.codecs[i].download[0].text,
                    tensors.codecs[i].upload[0].text);
  }
  return resolved;
}

TEST(LayerRules, ByDefaultCompressOnlyLargeTrainableTensors) {
  auto resolved = *Resolve("");
  EXPECT_THAT(resolved.extract("warnings").mapped(), testing::HasSubstr("\"fp8\""));
  const std::string compressed = "trainable quant:block=auto quant:zero=exact";
  EXPECT_EQ(resolved, (std::map<std::string, std::string>{{"body.weight", compressed},
                                                          {"head.weight", compressed},
                                                          {"head.bias", "trainable none none"},
                                                          {"bn.running_var", "buffer none none"},
                                                          {"steps", "buffer none none"},
                                                          {"fp8", "frozen none none"}}));
}

TEST(LayerRules, TheFirstMatchWins) {
  const auto resolved = *Resolve(R"(
    [[layer]]
    match = "head.*"
    upload = "none"
    min_elements = 0
    [[layer]]
    match = "b*"
    role = "frozen"
    download = "quant"
    [[layer]]
    match = "*.weight"
    role = "local")");
  EXPECT_EQ(resolved.at("head.bias"), "trainable quant:block=auto none");
  EXPECT_EQ(resolved.at("body.weight"), "frozen quant none");
  EXPECT_THAT(resolved.at("warnings"), testing::HasSubstr("\"*.weight\" has no effect"));
}

TEST(LayerRules, RefuseWhatCannotWork) {
  EXPECT_FAILS(Resolve("[[layer]]\nmatch = 'head.wieght'"), ":4: layer.match", "matches no tensor",
               "did you mean \"head.weight\"");
  EXPECT_FAILS(Resolve("[[layer]]\nmatch = 's*'\nrole = 'trainable'"), "\"steps\" is I64[]");
  EXPECT_FAILS(Resolve("[[layer]]\nmatch = '*'\nrole = 'frozen'"), "no trainable tensor");
  EXPECT_FAILS(Resolve("", -INFINITY), "\"head.bias\"", "infinity", "frozen");
  EXPECT_OK(Resolve("[[layer]]\nmatch = 'head.bias'\nrole = 'frozen'", -INFINITY));
}

TEST(JobFile, TheReferenceHasEveryKeyOfTheParserAndNoOther) {
  const JobConfig config = *ReadJobFile(TempDir().Write("job.toml", R"(
      job = {model = 'm', config.a = 1, schedule = [{from_round = 2, config.a = 2}]}
      evaluation = {clients = 1, every = 1, best = 'loss', goal = 'min'}
      privacy = {secure_aggregation = true, clip_norm = 1, epsilon = 1, release_metrics = true}
      tls.client = [{name = '{cn}', ca = 'root'}]
      enrolment.provider = [{issuer = 'https://id.example', audience = 'app'}]
      submissions.allow = [{command = 'true'}]
      layer = [{match = 'w'}])"));
  std::set<std::string> keys;
  for (const std::string& key : config.keys) {
    const auto next = config.keys.lower_bound(key + ".");
    if (next == config.keys.end() || !next->starts_with(key + ".")) keys.insert(key);
  }

  std::set<std::string> documented;
  const std::string page = *ReadFile(SOURCE_FOLDER "/docs/reference/job-file.md", 1 << 20);
  const std::regex row(R"(\n\| `([a-z_]+\.[a-z0-9_.]+)` \|)");
  for (std::sregex_iterator match(page.begin(), page.end(), row), end; match != end; ++match)
    documented.insert((*match)[1]);
  EXPECT_EQ(keys, documented);
}

}  // namespace
}  // namespace fedpress

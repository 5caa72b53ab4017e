// tests/cli/test_embedding.py runs a client that a C compiler has built.

#include "fedpress/c_api.h"

#include <array>

#include "tests/federation/federation.h"

namespace fedpress {
namespace {

using testing::HasSubstr;

TEST(CApi, ReportsMistakesAsCodesWithMessages) {
  fedpress_options* options = nullptr;
  EXPECT_EQ(fedpress_options_from_file("absent.toml", &options), FEDPRESS_NOT_FOUND);
  EXPECT_THAT(fedpress_last_error(), HasSubstr("absent.toml"));
  EXPECT_EQ(fedpress_options_from_file(nullptr, &options), FEDPRESS_INVALID_ARGUMENT);

  fedpress_model* model = nullptr;
  float value = 0;
  ASSERT_EQ(fedpress_model_new(&model), FEDPRESS_OK);
  EXPECT_EQ(fedpress_model_add(model, "w", "F64", nullptr, 0, &value, 4),
            FEDPRESS_INVALID_ARGUMENT);
  EXPECT_THAT(fedpress_last_error(), HasSubstr("\"w\": F64[] takes 8 bytes, got 4"));
  EXPECT_EQ(fedpress_model_add(model, "w", "F32", nullptr, 0, &value, 4), FEDPRESS_OK);
  EXPECT_EQ(fedpress_model_add(model, "w", "F32", nullptr, 0, &value, 4),
            FEDPRESS_INVALID_ARGUMENT);
  fedpress_model_free(model);
}

TEST(CApi, FetchesThePublishedModelAndOutlivesItsClient) {
  const Federation job(ModelOf({{"w", MakeTensor<float>({2}, {1, 2})}}), "clients_per_round = 1");
  fedpress_options* options = nullptr;
  fedpress_client* client = nullptr;
  fedpress_published* published = nullptr;
  ASSERT_EQ(fedpress_options_insecure(job.Options("").server.c_str(), "c", &options), FEDPRESS_OK);
  ASSERT_EQ(fedpress_client_new(options, &client), FEDPRESS_OK);
  fedpress_options_free(options);
  ASSERT_EQ(fedpress_client_find_model(client, nullptr, 60'000, &published), FEDPRESS_OK);
  fedpress_client_free(client);
  EXPECT_EQ(fedpress_published_round(published), 0);
  ASSERT_EQ(fedpress_published_tensor_count(published), 1);

  const char* name = nullptr;
  const int64_t* shape = nullptr;
  size_t rank = 0;
  std::array<double, 2> values{};
  fedpress_model* weights = nullptr;
  fedpress_published_tensor(published, 0, &name, nullptr, &shape, &rank, nullptr, nullptr);
  fedpress_model_new(&weights);
  fedpress_model_add(weights, name, "F64", shape, rank, values.data(), sizeof(values));
  EXPECT_EQ(fedpress_published_fetch(published, weights, 60'000), FEDPRESS_OK);
  EXPECT_THAT(values, testing::ElementsAre(1, 2));
  fedpress_model_free(weights);
  fedpress_published_free(published);

  Client other = job.Join("d");
  EXPECT_THAT(other.FetchModel()->tensors.at("w").values<float>()[1], 2);
}

TEST(CApi, TrainsAModelThatItLearnsFromTheTask) {
  const Federation job(ModelOf({{"w", MakeTensor<float>({1, 2}, {1, 2})}}),
                       "rounds = 1\nclients_per_round = 1\nconfig = {step = 3, note = 'hé'}");
  fedpress_options* options = nullptr;
  fedpress_client* client = nullptr;
  uint64_t uploaded = 0;
  ASSERT_EQ(fedpress_options_insecure(job.Options("").server.c_str(), "c", &options), FEDPRESS_OK);
  fedpress_options_on_progress(
      options,
      [](void* total, bool is_upload, uint64_t done, uint64_t) {
        if (is_upload) *static_cast<uint64_t*>(total) = done;
      },
      &uploaded);
  ASSERT_EQ(fedpress_client_new(options, &client), FEDPRESS_OK);
  fedpress_options_free(options);

  fedpress_task* task = nullptr;
  ASSERT_EQ(fedpress_client_next_task(client, 60'000, &task), FEDPRESS_OK);
  const char* name = nullptr;
  const char* dtype = nullptr;
  const char* note = nullptr;
  const int64_t* shape = nullptr;
  size_t rank = 0;
  size_t bytes = 0;
  double step = 0;
  ASSERT_EQ(fedpress_task_tensor(task, 0, &name, &dtype, &shape, &rank, &bytes, nullptr),
            FEDPRESS_OK);
  EXPECT_EQ(fedpress_task_tensor(task, 1, &name, &dtype, &shape, &rank, &bytes, nullptr),
            FEDPRESS_INVALID_ARGUMENT);
  EXPECT_EQ(fedpress_task_config_number(task, "step", &step), FEDPRESS_OK);
  EXPECT_EQ(fedpress_task_config_number(task, "absent", &step), FEDPRESS_NOT_FOUND);
  EXPECT_EQ(fedpress_task_config_text(task, "note", &note), FEDPRESS_OK);
  EXPECT_STREQ(note, "hé");

  std::array<float, 2> values{};
  fedpress_model* weights = nullptr;
  bool accepted = false;
  fedpress_model_new(&weights);
  ASSERT_EQ(fedpress_model_add(weights, name, dtype, shape, rank, values.data(), bytes),
            FEDPRESS_OK);
  ASSERT_EQ(fedpress_task_fetch(task, weights, FEDPRESS_NO_TIMEOUT), FEDPRESS_OK);
  values[1] += static_cast<float>(step);
  fedpress_task_set_metric(task, "loss", 0.5);
  EXPECT_EQ(fedpress_task_submit(task, weights, -1, FEDPRESS_NO_TIMEOUT, &accepted),
            FEDPRESS_INVALID_ARGUMENT);
  EXPECT_EQ(fedpress_task_submit(task, weights, 7, FEDPRESS_NO_TIMEOUT, &accepted), FEDPRESS_OK);
  EXPECT_TRUE(accepted);
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")), testing::ElementsAre(1, 5));
  EXPECT_EQ(MeanMetrics(job.AwaitRound(1).head.record.participants).at("loss"), 0.5);
  EXPECT_EQ(job.AwaitRound(1).head.record.traffic.up, uploaded);

  fedpress_task* none = nullptr;
  int64_t come_back_ms = 0;
  EXPECT_TRUE(Eventually([&] {
    return fedpress_client_check_in(client, FEDPRESS_NO_TIMEOUT, &none, &come_back_ms) ==
               FEDPRESS_OK &&
           come_back_ms == -1;
  }));
  fedpress_client_free(client);
  fedpress_task_free(task);  // A task may outlive its client.
  fedpress_model_free(weights);
}

TEST(CApi, StopsAtItsMaxRounds) {
  const Federation job(ModelOf({{"w", MakeTensor<float>({1}, {0})}}), "clients_per_round = 1");
  ClientOptions earlier = job.Options("c");
  earlier.state_dir = job.dir / "device";
  {
    Client client = *Client::Create(earlier);
    TakePart(client, Add({1}));
  }
  for (const uint32_t max_rounds : {1, 2}) {
    fedpress_options* options = nullptr;
    fedpress_client* client = nullptr;
    fedpress_task* task = nullptr;
    ASSERT_EQ(fedpress_options_insecure(earlier.server.c_str(), "c", &options), FEDPRESS_OK);
    fedpress_options_set_state_dir(options, earlier.state_dir.c_str());
    fedpress_options_set_max_rounds(options, max_rounds);
    ASSERT_EQ(fedpress_client_new(options, &client), FEDPRESS_OK);
    EXPECT_EQ(fedpress_client_next_task(client, 60'000, &task), FEDPRESS_OK);
    EXPECT_EQ(task != nullptr, max_rounds == 2);
    fedpress_task_free(task);
    fedpress_client_free(client);
    fedpress_options_free(options);
  }
}

}  // namespace
}  // namespace fedpress

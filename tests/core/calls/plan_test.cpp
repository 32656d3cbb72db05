// The interface for engines: support queries, workspaces, plans, and the three ways to run a job.
#include <core/harness/back_end.hpp>
#include <core/harness/executors.hpp>
#include <hostattn/thread_pool.hpp>

#include <atomic>

namespace hostattn::test {
namespace {

constexpr int kWorkers = 3;

class Planned : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(succeeds(trial.run()));
    usual = trial.bits();
    trial.poison_outputs();
    trial.give_workspace(kWorkers);
    const Result<Plan> made = Plan::make(trial.call(), kWorkers);
    ASSERT_TRUE(succeeds(made.status));
    plan = made.value;
    const Result<Job> bound = plan.bind(trial.call());
    ASSERT_TRUE(succeeds(bound.status));
    job = bound.value;
  }

  // Also clears the outputs for the next run.
  bool wrote_the_usual_bits() {
    const bool same = trial.bits() == usual;
    trial.poison_outputs();
    return same;
  }

  Trial trial{mixed_batch()};
  std::vector<std::uint32_t> usual;
  Plan plan;
  Job job;
};

TEST_F(Planned, SharesRunInTurnOrAtOnce) {
  for (int count = 1; count <= kWorkers; ++count) {
    const auto share = [&](int thread) { EXPECT_TRUE(succeeds(job.run_share(thread, count))); };
    for (int thread = 0; thread < count; ++thread) share(thread);
    EXPECT_TRUE(wrote_the_usual_bits());
    for (int thread = count - 1; thread >= 0; --thread) share(thread);
    EXPECT_TRUE(wrote_the_usual_bits());
    on_threads(count, share);
    EXPECT_TRUE(wrote_the_usual_bits());
  }
}

TEST_F(Planned, EachThreadMayBindForItself) {
  on_threads(kWorkers,
             [&](int thread) { EXPECT_TRUE(succeeds(plan.bind(trial.call()).value.run_share(thread, kWorkers))); });
  EXPECT_TRUE(wrote_the_usual_bits());
}

TEST_F(Planned, TasksRunOnMoreThreadsThanWerePlanned) {
  for (int round = 0; round < 3; ++round) {
    std::atomic<std::int64_t> left{job.task_count()};
    on_threads(2 * kWorkers + 1, [&](int) {
      for (std::int64_t task = --left; task >= 0; task = --left) EXPECT_TRUE(succeeds(job.run_task(task)));
    });
    EXPECT_TRUE(wrote_the_usual_bits());
  }
}

TEST_F(Planned, RunsOnAnExecutorLargerThanItself) {
  ThreadPool pool(kWorkers + 2);
  trial.call().options.executor = pool;
  EXPECT_TRUE(succeeds(plan.run(trial.call())));
  EXPECT_TRUE(wrote_the_usual_bits());
}

TEST_F(Planned, ServesLayersOfOtherDataLayoutsAndMasks) {
  Scenario layer = mixed_batch();
  layer.k = {DType::f16, Layout::nz};
  layer.v_values = normal(9);
  layer.rules = {};
  layer.rules.window_left = 100;
  layer.rules.scale = 0.1;
  Trial other(layer);
  ASSERT_TRUE(succeeds(plan.run(other.call())));
  EXPECT_EQ(other.fault(), "");
  ASSERT_TRUE(succeeds(job.run()));
  EXPECT_EQ(trial.fault(), "");
}

TEST_F(Planned, RefusesCallsOfAnotherShape) {
  const auto refused = [&](void (*change)(Scenario&), const std::string& word) {
    Scenario scenario = mixed_batch();
    change(scenario);
    Trial other(scenario);
    EXPECT_TRUE(fails(plan.run(other.call()), {word, "the plan was made for"}));
    EXPECT_TRUE(other.outputs_untouched());
  };
  refused([](Scenario& scenario) { ++scenario.sequences[1].kv_len; }, "2101");
  refused([](Scenario& scenario) { ++scenario.sequences[1].q_len; }, "q_lens[1]");
  refused([](Scenario& scenario) { scenario.sequences.pop_back(); }, "batch is 3");
  refused([](Scenario& scenario) { scenario.heads = 2; }, "query heads is 2");
  refused([](Scenario& scenario) { scenario.kv_heads = 1; }, "KV heads is 1");
  refused([](Scenario& scenario) { scenario.head_size = 8; }, "head size is 8");
  refused([](Scenario& scenario) { scenario.value_size = 8; }, "value head size is 8");
  refused([](Scenario& scenario) { scenario.padding = 1; }, "151");
  refused([](Scenario& scenario) { scenario.reproducible = true; }, "reproducible");
}

TEST_F(Planned, BindingChecksThePagesAgain) {
  trial.keys().page_table()[0] = -1;
  EXPECT_TRUE(fails(plan.bind(trial.call()).status, {"page_table[0][0] is -1"}));
}

TEST_F(Planned, RefusesBadIndices) {
  EXPECT_TRUE(fails(job.run_task(-1), {"task is -1"}));
  EXPECT_TRUE(fails(job.run_task(job.task_count()), {"task is"}));
  EXPECT_TRUE(fails(job.run_share(-1, 2), {"thread is -1"}));
  EXPECT_TRUE(fails(job.run_share(2, 2), {"thread is 2"}));
  EXPECT_TRUE(fails(job.run_share(0, 0), {"count is 0"}));
  EXPECT_TRUE(fails(job.run_share(0, kWorkers + 1), {"count is 4", "3"}));
  EXPECT_TRUE(fails(Plan::make(trial.call(), 0).status, {"workers is 0"}));
  EXPECT_TRUE(fails(Plan::make(trial.call(), kWorkers + 1).status, {"workspace"}));
  EXPECT_TRUE(fails(workspace_size(trial.call(), -1).status, {"workers is -1"}));
  EXPECT_TRUE(fails(Plan().run(trial.call()), {"empty"}));
  EXPECT_TRUE(fails(Job().run(), {"empty"}));
  EXPECT_TRUE(trial.outputs_untouched());
}

// Shapes alone, as at model-load time.
Call<mask::Causal> call_without_data(const Extents& q, std::int64_t kv_heads, std::int64_t keys) {
  bf16* const null = nullptr;
  const auto cache = bnsd(null, {q[0], kv_heads, keys, q[3]});
  return {bnsd(null, q), cache, cache, bnsd(null, q), {}, {}};
}

TEST(Plans, SupportQueryReadsNothing) {
  Call call = call_without_data({2, 8, 100, 128}, 2, 4096);
  call.options.kv_lens = {nullptr, 2};
  EXPECT_TRUE(succeeds(supports(call)));
  EXPECT_TRUE(fails(supports(call_without_data({1, 1, 1, 2048}, 1, 1)), {"2048"}, StatusCode::unsupported));
  EXPECT_TRUE(fails(supports(call_without_data({1, 3, 1, 64}, 2, 1)), {"3 heads"}));
}

TEST(Plans, OneLongDecodeHasWorkForManyThreads) {
  Call call = call_without_data({1, 8, 1, 128}, 1, 32768);
  const Buffer memory = Buffer::sparse(workspace_size(call, 16).value);
  call.options.workspace = {memory.data(), memory.size()};
  EXPECT_GE(Plan::make(call, 16).value.task_count(), 16);
}

TEST(Plans, WorkspaceDoesNotGrowAsQueriesTimesKeys) {
  constexpr std::size_t kMiB = 1 << 20;
  EXPECT_LT(workspace_size(call_without_data({1, 32, 64, 128}, 8, 327680), 2).value, 16 * kMiB);
  EXPECT_LT(workspace_size(call_without_data({1, 32, 131072, 128}, 8, 131072), 2).value, 16 * kMiB);
}

void expect_bound_covers_smaller_calls(const Extents& q, std::int64_t kv_heads, int keys, int workers) {
  const Result<std::size_t> bound = max_workspace_size(call_without_data(q, kv_heads, keys), workers);
  ASSERT_TRUE(succeeds(bound.status));
  for (const int q_len : {1, 2, 3, 6, 12, 22, 24, 25, 64, 65, 256, 257, 600}) {
    for (const int kv_len : {0, 1, 1024, 1100, 3072, keys / 2, keys - 1, keys}) {
      if (q_len > q[2] || kv_len > keys) continue;
      Call call = call_without_data(q, kv_heads, keys);
      const std::vector<std::int32_t> q_lens(static_cast<std::size_t>(q[0]), q_len);
      const std::vector<std::int32_t> kv_lens(q_lens.size(), kv_len);
      call.options.q_lens = q_lens;
      call.options.kv_lens = kv_lens;
      for (const Isa isa : {Isa::portable, Isa::automatic}) {
        call.options.isa = isa;
        const Result<std::size_t> exact = workspace_size(call, workers);
        ASSERT_TRUE(succeeds(exact.status));
        ASSERT_LE(exact.value, bound.value) << testing::PrintToString(q) << ' ' << q_len << 'x' << kv_len;
      }
    }
  }
}

TEST(Plans, BoundCoversEverySmallerCall) {
  for (const Extents& q :
       {Extents{1, 8, 1, 64}, {3, 8, 24, 576}, {1, 8, 600, 128}, {5, 56, 65, 1024}, {2, 8, 257, 1}}) {
    for (const int kv_heads : {1, 2, 8}) {
      for (const int keys : {100, 3072, 200000}) {
        for (const int workers : {1, 64}) expect_bound_covers_smaller_calls(q, kv_heads, keys, workers);
      }
    }
  }
}

}  // namespace
}  // namespace hostattn::test

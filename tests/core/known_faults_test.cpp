// Faults that other attention kernels have shipped, each as an input with its right answer.
#include <core/harness/back_end.hpp>
#include <core/harness/executors.hpp>
#include <hostattn/merge.hpp>

#include <cmath>

namespace hostattn::test {
namespace {

HOSTATTN_BACK_END_SUITE(KnownFaults);
HOSTATTN_BACK_END_SUITE(LongKnownFaults);

const float kLn3 = std::log(3.0F);

float token_number(const At& at) { return static_cast<float>(at.token); }

TEST_P(LongKnownFaults, RowWhoseFirstTileIsAllHidden) {
  Scenario scenario = level_scores(640, 640);
  scenario.v_values = token_number;
  scenario.additive = {
      [](const At& at) { return at.token - 9 <= at.channel && at.channel <= at.token ? 0 : -kInfinity; }};
  std::vector<float> rows(640);
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = i < 9 ? static_cast<float>(i) / 2 : static_cast<float>(i) - 4.5F;
  check_rows(scenario, rows);
}

TEST_P(KnownFaults, NanInAHiddenKeyStaysThere) {
  Scenario scenario = level_scores(1, 2);
  scenario.q_values = first_channel({1});
  scenario.k_values = by_token({0, kNan});
  scenario.v_values = by_token({5, 7});
  scenario.boolean = {by_key({1, 0}), {DType::boolean}};
  check_rows(scenario, {5});
}

TEST_P(KnownFaults, ChannelStrideIsHonoured) {
  Scenario scenario = level_scores(1, 2);
  scenario.q_values = first_channel({1});
  scenario.k_values = first_channel({0, 1});
  scenario.rules.scale = kLn3;
  scenario.v_values = by_token({0, 4});
  scenario.q.layout = scenario.k.layout = scenario.v.layout = scenario.out.layout = Layout::scattered;
  check_rows(scenario, {3});
}

TEST_P(LongKnownFaults, SoftcapLeavesATilesPaddingHidden) {
  for (int kv_len = 1; kv_len <= 257; ++kv_len) {
    if (!takes_turn(kv_len, 3)) continue;
    Scenario scenario = level_scores(kv_len % 2 == 0 && !GetParam().reproducible ? 1 : 64, kv_len);
    scenario.v_values = constant(1);
    scenario.rules.softcap = 1;
    check_rows(scenario, {1});
  }
}

TEST_P(KnownFaults, SoftcapComesBeforeTheMask) {
  Scenario scenario = level_scores(1, 2);
  scenario.v_values = by_token({1, 1000});
  scenario.additive = {by_key({0, -kInfinity})};
  scenario.rules.softcap = 1;
  check_rows(scenario, {1});
}

TEST_P(KnownFaults, OneQueryKeepsTheCausalAlignment) {
  const auto check_aligned = [](bool top_left, const std::vector<float>& rows) {
    Scenario scenario = level_scores(static_cast<std::int32_t>(rows.size()), 4);
    scenario.v_values = by_token({1, 2, 3, 4});
    scenario.rules.causal = true;
    scenario.rules.top_left = top_left;
    check_rows(scenario, rows);
  };
  check_aligned(true, {1});
  check_aligned(true, {1, 1.5});
  check_aligned(false, {2.5});
  check_aligned(false, {2, 2.5});
}

TEST_P(KnownFaults, WindowHasItsStatedWidth) {
  Scenario scenario = level_scores(1, 5);
  scenario.v_values = by_token({1, 2, 3, 4, 5});
  scenario.rules.causal = true;
  scenario.rules.window_left = 1;
  check_rows(scenario, {4.5});
  scenario.rules.window_left = 0;
  check_rows(scenario, {5});
}

TEST_P(KnownFaults, LengthsAreNotTrusted) {
  Trial trial(random_data({{1, 8}, {1, 8}}));
  trial.call().options.isa = GetParam().isa;
  for (const std::int32_t length : {-1, 9, 0x7fffffff}) {
    const std::int32_t lengths[] = {8, length};
    trial.call().options.kv_lens = lengths;
    EXPECT_TRUE(fails(trial.run(), {"kv_lens[1]", std::to_string(length)}));
    EXPECT_TRUE(trial.outputs_untouched());
  }
  const std::int32_t too_few[] = {8};
  trial.call().options.kv_lens = too_few;
  EXPECT_TRUE(fails(trial.run(), {"kv_lens", "1", "2"}));
  EXPECT_TRUE(trial.outputs_untouched());
}

TEST_P(LongKnownFaults, ReportedWorkspaceHoldsTheSplits) {
  Scenario scenario = random_data({{1, 4096}});
  scenario.set_types(DType::bf16);
  scenario.heads = 16;
  scenario.kv_heads = 2;
  scenario.head_size = 512;
  scenario.v_aliases_k = true;
  std::vector<float> table(10007);  // normal values would take most of the test's time to draw
  for_each_place({1, 1, 1, 10007},
                 [&](const At& at) { table[static_cast<std::size_t>(at.channel)] = scenario.k_values(at); });
  scenario.k_values = [&](const At& at) {
    return table[static_cast<std::size_t>((at.token * 2 + at.head) * 512 + at.channel) % table.size()];
  };
  Trial trial(scenario);
  Backwards executor(4);
  Options& options = trial.call().options;
  options.executor = executor;
  options.isa = GetParam().isa;

  const std::size_t size = workspace_size(trial.call(), executor.concurrency()).value;
  const std::size_t canary = 1024 * kWorkspaceAlignment;
  const Buffer memory(size + 2 * canary, Guard::before);
  options.workspace = {memory.data() + canary, size};
  check(trial);
  std::fill_n(memory.data() + canary, size, kPoison);
  EXPECT_TRUE(memory.untouched());
}

TEST_P(LongKnownFaults, NoTaskWaitsForAThreadThatNeverStarts) {
  Scenario scenario = random_data({{1, 5000}, {300, 300}});
  scenario.head_size = 16;
  Trial trial(scenario);
  trial.call().options.isa = GetParam().isa;
  trial.give_workspace(8);
  const Result<Plan> plan = Plan::make(trial.call(), 8);
  const Result<Job> job = plan.value.bind(trial.call());
  ASSERT_TRUE(succeeds(job.status));
  const std::int64_t count = job.value.task_count();
  ASSERT_GT(count, 1);
  for (const bool backwards : {false, true}) {
    trial.poison_outputs();
    for (std::int64_t task = 0; task < count; ++task) {
      ASSERT_TRUE(succeeds(job.value.run_task(backwards ? count - 1 - task : task)));
    }
    EXPECT_EQ(trial.fault(), "");
  }
}

TEST_P(KnownFaults, AnyHeadSize) {
  for (const int size : {1, 40, 46, 72, 80, 112, 512, 576}) {
    Scenario scenario = level_scores(1, 3);
    scenario.head_size = size;
    scenario.value_size = std::min(size, 512);
    scenario.v_values = [](const At& at) { return static_cast<float>(at.channel); };
    Trial trial(scenario);
    check(trial);
    for (int channel = 0; channel < *scenario.value_size; ++channel) {
      // An integer step follows the largest element of its row.
      const int magnitude = scenario.precision == Precision::automatic ? channel : size;
      ASSERT_NEAR(trial.out({0, 0, 0, channel}), channel, error_bound(scenario) * magnitude);
    }
  }
}

TEST_P(LongKnownFaults, SumsAreNotKeptInF16) {
  for (const float value : {32.0F, 1.0F}) {
    Scenario scenario = level_scores(1, 4096);
    scenario.set_types(DType::f16);
    scenario.v_values = constant(value);
    check_rows(scenario, {value});
  }
}

TEST_P(KnownFaults, MergingEmptyStatesGivesAnEmptyState) {
  Scenario scenario = level_scores(3, 1);
  scenario.v_values = constant(7);
  scenario.rules.causal = true;
  check_rows(scenario, {0, 0, 7});
  Trial trial(scenario);
  check(trial);
  const Span<float> lse = trial.call().options.lse;
  // `check` has held a coarser precision's LSE to its bound.
  const float last_lse = scenario.precision == Precision::automatic ? 0 : lse[2];
  EXPECT_EQ(std::vector<float>(lse.begin(), lse.end()), std::vector<float>({-kInfinity, -kInfinity, last_lse}));

  const auto row = [&](std::size_t index) {
    const float* first = static_cast<const float*>(trial.call().out.data) + 64 * index;
    return Partial{bnsd(first, {1, 1, 1, 64}), {&lse[index], 1}};
  };
  std::vector<float> merged(64, kNan);
  float merged_lse[] = {kNan};
  const auto view = bnsd(merged.data(), {1, 1, 1, 64});
  ASSERT_TRUE(succeeds(merge(row(0), row(1), view, merged_lse)));
  EXPECT_EQ(merged, std::vector<float>(64, 0));
  EXPECT_EQ(merged_lse[0], -kInfinity);
  ASSERT_TRUE(succeeds(merge({view, merged_lse}, row(2), view, merged_lse)));
  EXPECT_EQ(merged, std::vector<float>(64, trial.out({0, 0, 2, 0})));
  EXPECT_TRUE(merged[0] == 7 || scenario.precision != Precision::automatic);
  EXPECT_EQ(merged_lse[0], last_lse);
}

TEST_P(KnownFaults, StaleNanInAPageIsNotMultipliedByZero) {
  for (const Layout layout : {Layout::bnsd, Layout::nz}) {
    Scenario scenario = level_scores(1, 20);
    scenario.k.holder = scenario.v.holder = Holder::paged;
    scenario.k.layout = scenario.v.layout = layout;
    scenario.v_values = [](const At& at) { return at.token < 14 ? kNan : token_number(at); };
    scenario.rules.causal = true;
    scenario.rules.window_left = 5;
    check_rows(scenario, {16.5});
  }
}

TEST_P(KnownFaults, AlibiSlopesAreNotIgnored) {
  Scenario scenario = level_scores(1, 2);
  scenario.heads = 2;
  scenario.v_values = by_token({0, 4});
  scenario.rules.slopes = {kLn3, 0};
  check_rows(scenario, {3});
  scenario.rules.slopes = {0, kLn3};
  check_rows(scenario, {2});
}

TEST_P(LongKnownFaults, RoundedWeightsStillSumToOne) {
  Scenario scenario = level_scores(64, 1024);
  scenario.q.dtype = scenario.k.dtype = scenario.v.dtype = DType::bf16;
  scenario.q_values = [](const At& at) { return at.channel == 0 ? 0.5F + static_cast<float>(at.token) / 63 : 0; };
  scenario.k_values = [](const At& at) { return at.channel == 0 && at.token == 0 ? 1.0F : 0; };
  scenario.v_values = constant(1);
  Trial trial(scenario);
  check(trial);
  const double bound = std::max(5e-4, trial.tolerance(0).input_bound);
  for (std::int64_t query = 0; query < 64; ++query) ASSERT_NEAR(trial.out({0, 0, query, 63}), 1, bound) << query;
}

TEST_P(KnownFaults, FreedCellThatTheMaskHidesDoesNotCount) {
  const auto is_freed = [](std::int64_t key) { return key >= 100 && key <= 102; };
  for (const std::int32_t queries : {1, 40}) {
    Scenario scenario = random_data({{queries, 256}});
    scenario.q.dtype = scenario.k.dtype = scenario.v.dtype = DType::f16;
    scenario.additive = {[&](const At& at) { return is_freed(at.channel) ? -kInfinity : 0; }, {DType::f16}};
    Trial trial(scenario);
    for (Store* store : {&trial.keys(), &trial.values()}) {
      store->fill([&, values = normal(store == &trial.keys() ? 2 : 3)](const At& at) {
        return is_freed(at.token) ? kInfinity : values(at);
      });
    }
    check(trial);
  }
}

TEST_P(KnownFaults, ChunksCountFromTheLeftPadding) {
  Scenario scenario = level_scores(40, 40);
  scenario.v_values = token_number;
  scenario.kv_starts = {5};
  scenario.rules.causal = true;
  scenario.rules.chunk = 16;
  check_rows(scenario, {0, 0, 0, 0, 0, 5, 5.5, 6, 6.5, 7, 7.5, 8, 8.5, 9, 9.5, 10, 10.5, 11, 11.5, 12, 12.5, 21, 21.5});
}

// bench/ratios.cpp has its cost, and that of a window in a long context.
TEST_P(KnownFaults, FirstKeysPlusAWindow) {
  Scenario scenario = level_scores(1, 100);
  scenario.v_values = token_number;
  scenario.rules.window_first = 2;
  scenario.rules.window_left = 1;
  check_rows(scenario, {49.5});
  scenario.kv_starts = {10};
  check_rows(scenario, {54.5});
}

}  // namespace
}  // namespace hostattn::test

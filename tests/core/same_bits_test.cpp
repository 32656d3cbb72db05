// A sequence's bits follow from that sequence alone; with `reproducible`, a row's bits follow from that row alone.
#include <core/harness/back_end.hpp>
#include <hostattn/thread_pool.hpp>

namespace hostattn::test {
namespace {

HOSTATTN_BACK_END_SUITE(SameBits);
HOSTATTN_BACK_END_SUITE(LongSameBits);

Values shifted(const Values& values, std::int64_t batch, std::int64_t token) {
  return [=](const At& at) { return values({at.batch + batch, at.head, at.token + token, at.channel}); };
}

// The same call under several sets of policies, all causal.
std::vector<Scenario> with_policies(Scenario plain) {
  plain.heads = 3;
  plain.rules.causal = true;
  std::vector<Scenario> all(4, plain);
  all[1].rules.window_left = plain.sequences[0].kv_len * 2 / 3;
  all[1].rules.sinks = {0, 1, 2};
  all[2].rules.softcap = 3;
  all[2].rules.slopes = {0.5, 0.01F, 0};
  all[3].rules.chunk = plain.sequences[0].kv_len / 2 + 3;
  return all;
}

TEST_P(LongSameBits, OnAnyNumberOfThreads) {
  for (const SequenceShape shape : {SequenceShape{1, 4099}, {20, 3200}, {200, 230}}) {
    for (const Scenario& scenario : with_policies(random_data({shape}))) {
      Trial trial(scenario);
      const std::vector<std::uint32_t> alone = bits_of(trial);
      for (const int threads : {1, 2, 3, 7}) {
        ThreadPool pool(threads);
        trial.call().options.executor = pool;
        EXPECT_TRUE(bits_of(trial) == alone) << threads << " threads, " << describe(scenario);
      }
    }
  }
}

TEST_P(LongSameBits, WithAnyBatchMates) {
  ThreadPool pool(3);
  for (const SequenceShape shape : {SequenceShape{1, 2500}, {4, 100}, {20, 3200}, {130, 150}}) {
    for (Scenario scenario : with_policies(random_data({shape}))) {
      scenario.head_size = 16;
      Trial alone(scenario);
      scenario.sequences = {{70, 70}, {1, 3000}, shape, {0, 9}, {2, 1}};
      scenario.q.layout = scenario.out.layout = Layout::packed;
      for (Values* values : {&scenario.q_values, &scenario.k_values, &scenario.v_values}) {
        *values = shifted(*values, -2, 0);
      }
      Trial together(scenario);
      together.call().options.executor = pool;
      bits_of(together);
      EXPECT_TRUE(together.sequence_bits(2) == bits_of(alone)) << describe(scenario);
    }
  }
}

void check_layouts(Scenario scenario) {
  Trial plain(scenario);
  const std::vector<std::uint32_t> usual = BackEnd::bits_of(plain);
  const DType dtype = scenario.k.dtype;
  for (const StoreKind& kind : std::vector<StoreKind>{{dtype, Layout::bsnd},
                                                      {dtype, Layout::nz},
                                                      {dtype, Layout::packed},
                                                      {dtype, Layout::scattered},
                                                      {dtype, Layout::padded, Holder::list},
                                                      {dtype, Layout::bsnd, Holder::paged, 7},
                                                      {dtype, Layout::nz, Holder::paged, 16}}) {
    if (kind.layout == Layout::nz && (dtype == DType::q8_0 || scenario.head_size % kNzBlock != 0)) continue;
    scenario.k = scenario.v = kind;
    scenario.q.layout = scenario.out.layout = kind.layout;
    scenario.padding = kind.page_size % 3;
    Trial trial(scenario);
    EXPECT_TRUE(BackEnd::bits_of(trial) == usual) << describe(scenario);
  }
}

TEST_P(SameBits, InAnyLayout) {
  Scenario scenario = random_data({{2, 100}, {50, 20}});
  scenario.head_size = 16;
  check_layouts(scenario);
}

TEST_P(LongSameBits, InAnyLayoutOfAnyType) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::q8_0}) {
    for (const int head_size : {dtype == DType::q8_0 ? 64 : 21, 32}) {
      Scenario scenario = with_policies(random_data({{1, 2100}, {4, 100}, {70, 210}}))[1];
      scenario.k.dtype = scenario.v.dtype = dtype;
      scenario.head_size = head_size;
      check_layouts(scenario);
    }
  }
}

// Computes the rows at once, and again `step` at a time as an engine would. Of single steps it samples a few.
void check_steps(const Scenario& whole, int step) {
  const auto [queries, tokens] = whole.sequences[0];
  Trial prefill(whole);
  BackEnd::bits_of(prefill);
  for (int first = 0; first < queries; first += step == 1 ? 13 : step) {
    const int count = std::min(step, queries - first);
    Scenario part = whole;
    part.sequences = {{count, tokens - queries + first + count}};
    part.q_values = shifted(whole.q_values, 0, first);
    Trial trial(part);
    BackEnd::bits_of(trial);
    for (int row = 0; row < count; ++row) {
      ASSERT_TRUE(trial.row_bits(0, row) == prefill.row_bits(0, first + row))
          << "row " << row << ", " << describe(part);
    }
  }
}

TEST_P(SameBits, ReproducibleInPrefillChunksAndDecode) {
  Scenario scenario = random_data({{30, 110}});
  scenario.reproducible = true;
  scenario.head_size = 8;
  check_steps(with_policies(scenario)[1], GetParam().reproducible ? 1 : 17);
}

TEST_P(LongSameBits, ReproducibleUnderEveryPolicy) {
  for (const SequenceShape shape : {SequenceShape{300, 300}, {120, 2100}, {110, 4200}}) {
    for (Scenario scenario : with_policies(random_data({shape}))) {
      scenario.reproducible = true;
      scenario.head_size = 8;
      check_steps(scenario, GetParam().reproducible ? 1 : 37);
    }
  }
}

}  // namespace
}  // namespace hostattn::test

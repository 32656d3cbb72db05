// Bad calls. Each is refused with a message that names the argument and the value, and nothing is written.
#include <core/harness/back_end.hpp>
#include <core/harness/executors.hpp>
#include <hostattn/attention.hpp>

namespace hostattn::test {
namespace {

constexpr StatusCode kUnsupported = StatusCode::unsupported;
constexpr std::int64_t kLongest = 0x7fffffff;

using Words = std::vector<std::string>;

// A good call, which each test breaks in one place at a time.
class Refusal : public testing::Test {
 protected:
  Refusal() { start(good()); }

  static Scenario good() {
    Scenario scenario;
    scenario.sequences = {{3, 20}, {5, 40}};
    scenario.heads = 4;
    scenario.kv_heads = 2;
    scenario.head_size = 32;
    return scenario;
  }

  void start(const Scenario& scenario) {
    trial.emplace(scenario);
    EXPECT_TRUE(succeeds(trial->run()));
    trial->poison_outputs();
    call = trial->call();
    k = detail_layout(call.k).view;
    v = detail_layout(call.v).view;
  }

  // Also restores the good call.
  testing::AssertionResult refused(const Words& words, StatusCode code = StatusCode::invalid_argument) {
    return judge(attention(call), words, code);
  }

  template <class Policy>
  testing::AssertionResult refused(const Policy& policy, const Words& words,
                                   StatusCode code = StatusCode::invalid_argument) {
    return judge(attention(call.q, call.k, call.v, call.out, policy, call.options), words, code);
  }

  static InputView with_extent(InputView view, Axis axis, std::int64_t extent) {
    view.shape[axis] = extent;
    return view;
  }

  std::optional<Trial> trial;
  Call<AnyMask> call{};
  InputView k{};
  InputView v{};

 private:
  testing::AssertionResult judge(const Status& status, const Words& words, StatusCode code) {
    call = trial->call();
    if (!trial->outputs_untouched()) return testing::AssertionFailure() << "it wrote its outputs";
    return fails(status, words, code);
  }
};

TEST_F(Refusal, BadViewAsAnyArgument) {
  using Break = void (*)(OutputView&);
  const std::vector<std::pair<Break, std::string>> faults{
      {[](OutputView& view) { view.data = nullptr; }, "null"},
      {[](OutputView& view) { view.data = static_cast<char*>(view.data) + 2; }, "misaligned by 2"},
      {[](OutputView& view) { view.byte_strides[kTokenAxis] = 130; }, "130"},
      {[](OutputView& view) { view.byte_strides[kHeadAxis] = std::numeric_limits<std::int64_t>::min(); }, "overflow"},
      {[](OutputView& view) { view.shape[kTokenAxis] = -1; }, "-1"},
      {[](OutputView& view) { view.shape[kTokenAxis] = kLongest + 1; }, "2147483648"},
      {[](OutputView& view) {
         view.shape = {kLongest, kLongest, kLongest, 32};
       },
       "overflow"},
      {[](OutputView& view) { view.dtype = static_cast<DType>(77); }, "77"},
      {[](OutputView& view) { view.dtype = DType::boolean; }, "bool"},
      {[](OutputView& view) { view.format = static_cast<Format>(-5); }, "-5"},
      {[](OutputView& view) { view.format = Format::NZ, view.shape[kChannelAxis] = 24; }, "multiple of 16"},
      {[](OutputView& view) { view.packed = true; }, "packed"},
  };
  for (const auto& [spoil, word] : faults) {
    const auto spoilt = [&, change = spoil](const InputView& view) {
      OutputView copy{const_cast<void*>(view.data), view.dtype, view.format, view.shape, view.byte_strides, false};
      change(copy);
      return copy;
    };
    call.q = spoilt(call.q);
    EXPECT_TRUE(refused({"q ", word}));
    call.k = spoilt(k);
    EXPECT_TRUE(refused({"k ", word}));
    call.v = spoilt(v);
    EXPECT_TRUE(refused({"v ", word}));
    call.out = spoilt(call.out);
    EXPECT_TRUE(refused({"out ", word}));
    const GuardedTensor bias({2, 4, 5, 40});
    EXPECT_TRUE(refused(mask::Additive{spoilt(bias.view())}, {"mask", word}));
  }
}

TEST_F(Refusal, ShapesThatDisagree) {
  call.q.shape[kHeadAxis] = call.out.shape[kHeadAxis] = 3;
  EXPECT_TRUE(refused({"q has 3 heads", "multiple"}));
  call.q.shape[kHeadAxis] = call.out.shape[kHeadAxis] = 0;
  EXPECT_TRUE(refused({"q has 0 heads"}));
  call.k = with_extent(k, kHeadAxis, 0);
  EXPECT_TRUE(refused({"k has 0"}));
  call.v = with_extent(v, kHeadAxis, 1);
  EXPECT_TRUE(refused({"v has 1 heads"}));
  call.k = with_extent(k, kChannelAxis, 16);
  EXPECT_TRUE(refused({"k ", "16", "32"}));
  call.k = with_extent(k, kBatchAxis, 1);
  EXPECT_TRUE(refused({"k ", "batch", "2"}));
  call.v = with_extent(v, kTokenAxis, 39);
  EXPECT_TRUE(refused({"kv_lens[1] is 40", "39", "v"}));
  call.v = with_extent(v, kTokenAxis, 39);
  call.options.kv_lens = {};
  EXPECT_TRUE(refused({"v has 39 tokens", "40"}));
  for (const Axis axis : {kBatchAxis, kHeadAxis, kTokenAxis, kChannelAxis}) {
    --call.out.shape[axis];
    EXPECT_TRUE(refused({"out has shape", "[2, 4, 5, 32]"}));
  }
}

TEST_F(Refusal, HeadSizes) {
  call.q.shape[kChannelAxis] = 0;
  EXPECT_TRUE(refused({"q ", "head size of 0"}));
  call.q.shape[kChannelAxis] = 1025;
  EXPECT_TRUE(refused({"q ", "1025", "1024"}, kUnsupported));
  call.v = with_extent(v, kChannelAxis, 1025);
  EXPECT_TRUE(refused({"v ", "1025", "1024"}, kUnsupported));
}

TEST_F(Refusal, QuantisedTensors) {
  call.q.dtype = DType::q8_0;
  EXPECT_TRUE(refused({"q ", "Q8_0"}));
  call.out.dtype = DType::q8_0;
  EXPECT_TRUE(refused({"out ", "Q8_0"}));
  k.dtype = DType::q8_0;
  call.k = with_extent(k, kChannelAxis, 48);
  EXPECT_TRUE(refused({"k ", "48", "multiple of 32"}));
  k.format = Format::NZ;
  call.k = k;
  EXPECT_TRUE(refused({"k ", "Q8_0", "NZ"}));
}

TEST_F(Refusal, QueryLengths) {
  for (const std::int32_t length : {-1, 6}) {
    const std::int32_t lengths[] = {3, length};
    call.options.q_lens = lengths;
    EXPECT_TRUE(refused({"q_lens[1] is " + std::to_string(length), "5"}));
  }
  const std::int32_t three[] = {1, 1, 1};
  call.options.q_lens = three;
  EXPECT_TRUE(refused({"q_lens has 3", "2"}));
  call.options.q_lens = {nullptr, 2};
  EXPECT_TRUE(refused({"q_lens", "null"}));
}

TEST_F(Refusal, PackedTensors) {
  Scenario scenario = good();
  scenario.q.layout = scenario.out.layout = Layout::packed;
  start(scenario);
  call.options.q_lens = {};
  EXPECT_TRUE(refused({"q_lens", "packed"}));

  scenario.k.layout = Layout::packed;
  start(scenario);
  call.out.packed = false;
  EXPECT_TRUE(refused({"q is packed", "out"}));
  call.options.kv_lens = {};
  EXPECT_TRUE(refused({"kv_lens", "packed"}));
  for (const std::int32_t length : {4, 6}) {
    const std::int32_t lengths[] = {3, length};
    call.options.q_lens = lengths;
    EXPECT_TRUE(refused({"q_lens sums to " + std::to_string(3 + length), "8"}));
  }
  const std::int32_t too_long[] = {21, 40};
  call.options.kv_lens = too_long;
  EXPECT_TRUE(refused({"kv_lens sums to 61", "60"}));
}

TEST_F(Refusal, Pages) {
  Scenario scenario = good();
  scenario.k.holder = Holder::paged;
  start(scenario);
  std::vector<std::int32_t> table = trial->keys().page_table();
  for (const std::int32_t page : {-1, 6}) {
    std::vector<std::int32_t> wrong = table;
    wrong.back() = page;
    call.k = paged(k, {wrong, 3});
    EXPECT_TRUE(refused({"page_table[1][2] is " + std::to_string(page), "k has 6 pages"}));
    call.v = paged(k, {wrong, 3});
    EXPECT_TRUE(refused({"page_table[1][2]", "v has 6 pages"}));
  }
  call.k = paged(k, {{table.data(), 5}, 3});
  EXPECT_TRUE(refused({"page_table has 5", "6"}));
  call.k = paged(k, {{nullptr, 6}, 3});
  EXPECT_TRUE(refused({"page_table", "null"}));
  call.k = paged(k, {table, -3});
  EXPECT_TRUE(refused({"max_pages", "-3"}));
  call.k = paged(k, {{table.data(), 4}, 2});
  EXPECT_TRUE(refused({"kv_lens[1] is 40", "32"}));
  call.k = paged(with_extent(k, kTokenAxis, 0), {table, 3});
  EXPECT_TRUE(refused({"k ", "page size of 0"}));
  call.options.kv_lens = {};
  EXPECT_TRUE(refused({"kv_lens", "paged"}));
}

TEST_F(Refusal, Lists) {
  Scenario scenario = good();
  scenario.k.holder = Holder::list;
  start(scenario);
  const auto with_second = [&](void (*spoil)(OutputView&), const Words& words) {
    std::vector<OutputView> entries = trial->keys().entries();
    spoil(entries[1]);
    call.k = list(entries);
    return refused(words);
  };
  EXPECT_TRUE(with_second([](OutputView& view) { view.data = nullptr; }, {"k[1]", "null"}));
  EXPECT_TRUE(with_second([](OutputView& view) { view.dtype = DType::f16; }, {"k[1]", "f16", "f32"}));
  EXPECT_TRUE(with_second([](OutputView& view) { view.shape[kHeadAxis] = 1; }, {"k[1]", "[1, 1, 40, 32]"}));
  EXPECT_TRUE(with_second([](OutputView& view) { view.shape[kTokenAxis] = 39; }, {"kv_lens[1] is 40", "k[1]"}));
  call.k = list(trial->keys().entries().data(), 1);
  EXPECT_TRUE(refused({"k lists 1", "2"}));
  call.k = list(static_cast<const InputView*>(nullptr), 2);
  EXPECT_TRUE(refused({"k ", "null"}));
}

TEST_F(Refusal, Options) {
  call.options.scale = -kInfinity;
  EXPECT_TRUE(refused({"scale is -inf"}));
  call.options.alignment = static_cast<Alignment>(2);
  EXPECT_TRUE(refused({"alignment", "2"}));
  call.options.isa = static_cast<Isa>(99);
  EXPECT_TRUE(refused({"isa", "99"}));
  call.options.isa = targets().back().isa == Isa::amx ? Isa::neon : Isa::avx2;
  EXPECT_TRUE(refused({"isa is"}, kUnsupported));
  call.options.lse = {call.options.lse.data(), 39};
  EXPECT_TRUE(refused({"lse has 39", "40"}));
  call.options.lse = {nullptr, 40};
  EXPECT_TRUE(refused({"lse", "null"}));
  Backwards no_threads(0);
  call.options.executor = no_threads;
  EXPECT_TRUE(refused({"concurrency is 0"}));
}

TEST_F(Refusal, Workspaces) {
  const std::size_t size = workspace_size(call, 1).value;
  const Buffer memory(size + kWorkspaceAlignment, Guard::before);
  call.options.workspace = {memory.data(), size - 1};
  EXPECT_TRUE(refused({"workspace", std::to_string(size - 1), std::to_string(size)}));
  call.options.workspace = {memory.data() + 32, size};
  EXPECT_TRUE(refused({"workspace", "misaligned", "64"}));
  call.options.workspace = {nullptr, size};
  EXPECT_TRUE(refused({"workspace", "null"}));
  call.options.workspace = {memory.data(), size};
  call.q.data = memory.data();
  EXPECT_TRUE(refused({"workspace overlaps q"}));
  call.options.workspace = {memory.data(), size};
  call.out.data = memory.data();
  EXPECT_TRUE(refused({"workspace overlaps out"}));
  EXPECT_TRUE(memory.untouched());
}

TEST_F(Refusal, Overlaps) {
  const auto* const out = static_cast<const float*>(call.out.data);
  call.q = call.out;
  EXPECT_TRUE(refused({"out overlaps q"}));
  k.data = &out[2 * 4 * 5 * 32 - 1];
  call.k = k;
  EXPECT_TRUE(refused({"out overlaps k"}));
  v.data = out;
  call.v = v;
  EXPECT_TRUE(refused({"out overlaps v"}));
  EXPECT_TRUE(refused(mask::Additive{bnsd(out, {1, 1, 5, 40})}, {"out overlaps mask"}));
  call.options.lse = {static_cast<float*>(call.out.data), 40};
  EXPECT_TRUE(refused({"lse overlaps out"}));
  call.q.data = call.options.lse.data();
  call.q.byte_strides = {0, 0, 0, 4};
  EXPECT_TRUE(refused({"lse overlaps q"}));
  for (const Axis axis : {kBatchAxis, kHeadAxis, kTokenAxis, kChannelAxis}) {
    call.out.byte_strides[axis] -= 4;
    EXPECT_TRUE(refused({"out overlaps itself"}));
  }
}

TEST_F(Refusal, PolicyValues) {
  EXPECT_TRUE(refused(mask::Window{-2, 0}, {"window_left is -2"}));
  EXPECT_TRUE(refused(mask::Window{0, -7}, {"window_right is -7"}));
  EXPECT_TRUE(refused(mask::Chunked{0}, {"chunk size is 0"}));
  for (const float cap : {-1.0F, 1e-31F, 1e31F, kInfinity, kNan}) {
    EXPECT_TRUE(refused(mask::Softcap{cap}, {"softcap is"})) << cap;
  }
  for (const float value : {kNan, kInfinity}) {
    const float values[] = {0, 0, 0, value};
    EXPECT_TRUE(refused(mask::Alibi{values}, {"alibi_slopes[3]"}));
    EXPECT_TRUE(refused(mask::Sinks{values}, {"sinks[3]"}));
  }
  const float one_per_kv_head[] = {0, 0};
  EXPECT_TRUE(refused(mask::Alibi{one_per_kv_head}, {"alibi_slopes has 2", "4"}));
  EXPECT_TRUE(refused(mask::Alibi{}, {"alibi_slopes has 0", "4"}));
  EXPECT_TRUE(refused(mask::Sinks{one_per_kv_head}, {"sinks has 2", "4"}));
  EXPECT_TRUE(refused(mask::Sinks{{nullptr, 4}}, {"sinks", "null"}));
}

TEST_F(Refusal, Compositions) {
  const float zeros[4] = {};
  const GuardedTensor bias({1, 1, 5, 40});
  const mask::Additive additive{bias.view()};
  const UserPolicy user;
  EXPECT_TRUE(refused(mask::compose(mask::Softcap{1}, mask::Softcap{2}), {"two Softcap"}));
  EXPECT_TRUE(refused(mask::compose(mask::Chunked{1}, mask::Chunked{2}), {"two Chunked"}));
  EXPECT_TRUE(refused(mask::compose(mask::Alibi{zeros}, mask::Alibi{zeros}), {"two Alibi"}));
  EXPECT_TRUE(refused(mask::compose(mask::Sinks{zeros}, mask::Sinks{zeros}), {"two Sinks"}));
  EXPECT_TRUE(refused(mask::compose(additive, additive, additive), {"more than 2"}, kUnsupported));
  EXPECT_TRUE(refused(mask::compose(user, user, user, user, user), {"more than 4"}, kUnsupported));
}

TEST_F(Refusal, MaskTensors) {
  const GuardedTensor bias({3, 4, 5, 40});
  const InputView view = with_extent(bias.view(), kBatchAxis, 2);
  EXPECT_TRUE(refused(mask::Boolean{view}, {"Boolean", "f32"}));
  EXPECT_TRUE(refused(mask::Additive{bias.view()}, {"mask", "[3, 4, 5, 40]", "batch"}));
  EXPECT_TRUE(refused(mask::Additive{with_extent(view, kHeadAxis, 2)}, {"mask", "head"}));
  EXPECT_TRUE(refused(mask::Additive{with_extent(view, kTokenAxis, 4)}, {"mask", "5 queries"}));
  EXPECT_TRUE(refused(mask::Additive{with_extent(view, kChannelAxis, 39)}, {"mask", "40 keys"}));
}

}  // namespace
}  // namespace hostattn::test

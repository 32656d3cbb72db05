// The C interface: that each field reaches the library, and what it does with careless callers.
#include <gtest/gtest.h>
#include <c/c_checks.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <thread>

namespace hostattn::test {
namespace {

TEST(CFields, ScalarsShapeTheScores) {
  EXPECT_TRUE(is_right(plain()));
  EXPECT_TRUE(is_right(with(&A::scale, 0.05)));
  EXPECT_TRUE(is_right(with(&A::scale, 0)));
  EXPECT_TRUE(is_right(with(&A::softcap, 1.5)));
  EXPECT_TRUE(is_right(with(&A::causal, 2)));
  EXPECT_TRUE(is_right(with(&A::alignment, HOSTATTN_TOP_LEFT, with(&A::causal, 1))));
  EXPECT_TRUE(is_right(with(&A::window_left, 3)));
  EXPECT_TRUE(is_right(with(&A::window_right, 2)));
  EXPECT_TRUE(is_right(with(&A::chunk, 7)));
}

TEST(CFields, ArraysAndMasksShapeTheScores) {
  CCase c = plain();
  c.q_lens = {9, 4};
  c.kv_lens = {13, 40};
  EXPECT_TRUE(is_right(c));
  c.slopes = {0.5F, 0.25F, 0.125F, 0};
  EXPECT_TRUE(is_right(c));
  c.sinks = {1, -1, 3, 0};
  EXPECT_TRUE(is_right(c));
  c.mask = drawn({1, 4, 9, 48}, 4, {DType::f16, Layout::nz});
  EXPECT_TRUE(is_right(c));
  c.mask = GuardedTensor({2, 1, 1, 40}, {DType::boolean});
  c.mask->fill([](const At& at) { return (at.batch + at.channel) % 3 == 0 ? 0.0F : 1.0F; });
  EXPECT_TRUE(is_right(c));
}

TEST(CFields, CachesMayBePagedAndQuantised) {
  CCase c = with(&A::max_pages, 3);
  c.k = drawn({5, 2, 16, 64}, 2, {DType::q8_0, Layout::bsnd});
  c.v = drawn({5, 2, 16, 32}, 3, {DType::bf16, Layout::nz});
  c.page_table = {4, 0, 2, 4, 1, -1};
  EXPECT_TRUE(is_refused(c, "kv_lens"));
  c.kv_lens = {45, 20};
  EXPECT_TRUE(is_right(c));
  c.kv_lens = {45, 33};
  EXPECT_TRUE(is_refused(c, "page_table[1][2] is -1"));
}

TEST(CFields, SequencesMayBePacked) {
  CCase c = with(&A::packed_batch, 2);
  c.q = drawn({1, 4, 9, 64}, 1, {DType::f32, Layout::bsnd});
  c.out = GuardedTensor({1, 4, 9, 32});
  EXPECT_TRUE(is_refused(c, "q_lens"));
  c.q_lens = {2, 7};
  EXPECT_TRUE(is_right(c));
  c.options.packed_kv = 1;
  c.k = drawn({1, 2, 40, 64}, 2);
  c.v = drawn({1, 2, 40, 32}, 3);
  c.kv_lens = {11, 29};
  EXPECT_TRUE(is_right(c));
}

TEST(CFields, HighPrecisionKeepsBf16WeightsInF32) {
  CCase c = with(&A::high_precision, 1, plain(100, 100));
  c.q = drawn(c.q.view().shape, 1, {DType::bf16});
  c.k = drawn(c.k.view().shape, 2, {DType::bf16});
  c.v = drawn(c.v.view().shape, 3, {DType::bf16});
  EXPECT_TRUE(is_right(c));
}

TEST(CFields, PrecisionSetsTheBound) {
  const CCase c = plain(100, 100);
  EXPECT_TRUE(is_right(with(&A::precision, HOSTATTN_PRECISION_F32, c)));
  const std::pair<int, double> bounds[] = {{HOSTATTN_PRECISION_F16, kF16PrecisionBound},
                                           {HOSTATTN_PRECISION_BF16, kBf16PrecisionBound},
                                           {HOSTATTN_PRECISION_INT8, kInt8PrecisionBound}};
  for (const auto& [precision, bound] : bounds) {
    CCase coarse = with(&A::precision, precision, c);
    coarse.wants_lse = false;
    EXPECT_TRUE(is_right(coarse, bound)) << precision;
    EXPECT_TRUE(is_refused(with(&A::high_precision, 1, coarse), "high_precision"));
  }
  EXPECT_TRUE(is_refused(with(&A::precision, 5), "precision"));
}

TEST(CFields, FirstKeysAndLeftPaddingShapeTheScores) {
  CCase c = with(&A::window_first, 2, with(&A::window_left, 3));
  EXPECT_TRUE(is_right(c));
  c.kv_starts = {0, 17};
  EXPECT_TRUE(is_right(c));
  c.kv_starts = {0, -1};
  EXPECT_TRUE(is_refused(c, "kv_starts[1] is -1"));
  EXPECT_TRUE(is_refused(with(&A::window_first, -1), "window_first is -1"));
}

TEST(CFields, AMaskMayBeScaledRepeatedAndReadByPosition) {
  CCase c = plain();
  c.mask_scales = {0.5F, 1, 2, 0.25F};
  EXPECT_TRUE(is_refused(c, "mask is null"));
  c.mask = GuardedTensor({1, 1, 9, 40}, {DType::boolean});
  EXPECT_TRUE(is_refused(c, "mask is BOOL"));
  c.mask = drawn({1, 2, 40, 40}, 4);
  EXPECT_TRUE(is_refused(c, "mask has shape"));
  c.options.mask_repeats = 1;
  EXPECT_TRUE(is_right(c));
  EXPECT_TRUE(is_right(with(&A::mask_by_position, 1, c)));
  c.mask_scales[2] = 0;
  EXPECT_TRUE(is_refused(c, "mask_scales[2]"));
  EXPECT_TRUE(is_refused(with(&A::mask_repeats, 1), "mask_repeats is set"));
  EXPECT_TRUE(is_refused(with(&A::mask_by_position, 1), "mask_by_position is set"));
}

TEST(CFields, AQuerySeesOnlyTheKeysThatItLists) {
  CCase c = plain();
  c.key_indices = GuardedTensor({2, 1, 9, 6}, {DType::int32});
  c.key_indices->fill([](const At& at) {
    return at.channel == 2 ? -1.0F : static_cast<float>((at.batch + at.token + 7 * at.channel) % 40);
  });
  EXPECT_TRUE(is_right(c));
  c.key_indices->fill(constant(3));
  EXPECT_TRUE(is_refused(c, "key_indices"));
}

TEST(CFields, CachesMayBeBlocksOrScaledBytes) {
  CCase c = plain(1);
  for (const int dtype : {HOSTATTN_Q4_0, HOSTATTN_Q4_1, HOSTATTN_Q5_0, HOSTATTN_Q5_1, HOSTATTN_IQ4_NL}) {
    c.k = drawn({2, 2, 40, 64}, 2, {DType{dtype}});
    EXPECT_TRUE(is_right(c)) << dtype;
  }
  c.k_scale = GuardedTensor({2, 2, 40, 1});
  c.v_scale = GuardedTensor({1, 2, 1, 32});
  c.k_scale->fill([](const At& at) { return 0.5F + static_cast<float>(at.batch + at.token) / 64; });
  c.v_scale->fill([](const At& at) { return 1 + static_cast<float>(at.head + at.channel); });
  EXPECT_TRUE(is_refused(c, "k_scale"));
  for (const int dtype : {HOSTATTN_INT8, HOSTATTN_FP8_E4M3, HOSTATTN_FP8_E5M2}) {
    c.k = drawn({2, 2, 40, 64}, 2, {DType{dtype}});
    c.v = drawn({2, 2, 40, 32}, 3, {DType{dtype}, Layout::nz});
    EXPECT_TRUE(is_right(c)) << dtype;
  }
}

TEST(CFields, ReproducibleGivesADecodeStepThePrefillsBits) {
  CCase c = with(&A::reproducible, 1, with(&A::causal, 1, plain(130, 130)));
  hostattn_args args = c.args();
  ASSERT_TRUE(succeeded(hostattn_attention(&args)));
  const GuardedTensor step({2, 4, 1, 32});
  args.q.data = static_cast<char*>(args.q.data) + 129 * args.q.stride[kTokenAxis];
  args.q.shape[kTokenAxis] = 1;
  args.out = c_tensor(step);
  ASSERT_TRUE(succeeded(hostattn_attention(&args)));
  for_each_place(step.view().shape, [&](const At& at) {
    EXPECT_EQ(step.get(at), c.out.get({at.batch, at.head, 129, at.channel}));
  });
}

TEST(CFields, BadOrOrphanedValuesAreRefused) {
  EXPECT_TRUE(is_refused(with(&A::threads, -1), "threads is -1"));
  EXPECT_TRUE(is_refused(with(&A::alignment, 2), "alignment"));
  EXPECT_TRUE(is_refused(with(&A::window_right, -2), "window_right is -2"));
  EXPECT_TRUE(is_refused(with(&A::softcap, std::nan("")), "softcap"));
  EXPECT_TRUE(is_refused(with(&A::chunk, -1), "chunk"));
  EXPECT_TRUE(is_refused(with(&A::packed_batch, -1), "packed_batch is -1"));
  EXPECT_TRUE(is_refused(with(&A::packed_kv, 1), "packed_kv is 1"));
  EXPECT_TRUE(is_refused(with(&A::max_pages, 3), "max_pages is 3"));
  EXPECT_TRUE(is_refused(with(&A::workspace_size, 64), "workspace_size is 64"));

  CCase c = plain();
  hostattn_args args = c.args();
  args.k.dtype = 99;
  EXPECT_TRUE(is_refused(hostattn_attention(&args), "k has the unknown dtype 99"));
  args = c.args();
  args.q.shape[kChannelAxis] = args.k.shape[kChannelAxis] = 2048;
  EXPECT_TRUE(is_refused(hostattn_supports(&args), "2048", HOSTATTN_UNSUPPORTED));
}

TEST(CRoutes, AllGiveTheRightResult) {
  CCase c = with(&A::causal, 1, plain(20, 1300));
  c.q_lens = {1, 20};
  for (const Route route : {Route::one_call, Route::exact_workspace, Route::bounded_workspace, Route::job}) {
    for (const int threads : {1, 3}) {
      c.options.threads = threads;
      EXPECT_TRUE(is_right(c, run_by(route, c.args(), threads))) << int(route) << " on " << threads;
    }
  }
  for (const Route route : {Route::tasks_backwards, Route::shares}) {
    c.options.threads = 2;
    EXPECT_TRUE(is_refused(run_by(route, c.args(), 3), "threads was 2"));
    c.options.threads = 1;
    EXPECT_TRUE(is_right(c, run_by(route, c.args(), 3)));
  }
  EXPECT_TRUE(is_right(with(&A::threads, 0, c)));
}

TEST(CRoutes, ThreadsShareThePoolButNotTheLastError) {
  EXPECT_TRUE(is_refused(hostattn_attention(nullptr), "args is null"));
  const auto caller = [](int threads) {
    EXPECT_STREQ(hostattn_last_error(), "");
    EXPECT_TRUE(is_right(with(&A::threads, threads, plain(64, 200))));
    EXPECT_TRUE(is_refused(with(&A::threads, -threads), "threads is"));
  };
  std::thread first(caller, 2);
  std::thread second(caller, 4);
  first.join();
  second.join();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "args is null", hostattn_last_error());
}

#if defined(__linux__)
std::ptrdiff_t threads_after_a_call_on(int threads) {
  if (!is_right(with(&A::threads, threads, plain(100, 400)))) return 0;
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(CPool, AChildOfForkStartsThreadsOfItsOwn) {
  ASSERT_GE(threads_after_a_call_on(3), 3);
  const pid_t child = fork();
  if (child == 0) _exit(static_cast<int>(threads_after_a_call_on(3)));
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 3);
}
#endif

TEST(CRoutes, QueriesNeedNoData) {
  CCase c = plain();
  hostattn_args args = c.args();
  args.q.data = args.k.data = args.v.data = args.out.data = nullptr;
  std::size_t exact = 0;
  std::size_t bound = 0;
  EXPECT_TRUE(succeeded(hostattn_supports(&args)));
  EXPECT_TRUE(succeeded(hostattn_workspace_size(&args, 2, &exact)));
  EXPECT_TRUE(succeeded(hostattn_max_workspace_size(&args, 2, &bound)));
  EXPECT_GT(exact, 0U);
  EXPECT_GE(bound, exact);
  EXPECT_TRUE(is_refused(hostattn_workspace_size(&args, 0, &bound), "workers is 0"));
  EXPECT_GE(bound, exact);
  EXPECT_TRUE(is_refused(hostattn_attention(&args), "q has null data"));
}

TEST(CStructs, AnOlderOneIsNeitherReadNorWrittenPastItsEnd) {
  for (const std::size_t size :
       {offsetof(A, mask), offsetof(A, scale), offsetof(A, chunk), offsetof(A, precision), offsetof(A, mask_repeats)}) {
    const Buffer memory(size);
    auto* older = reinterpret_cast<hostattn_args*>(memory.data());
    hostattn_args_init(older, size);
    CCase c = plain();
    c.wants_lse = false;
    const hostattn_args full = c.args();
    std::memcpy(memory.data() + offsetof(A, q), &full.q, offsetof(A, mask) - offsetof(A, q));
    EXPECT_TRUE(is_right(c, hostattn_attention(older))) << size;
  }
}

TEST(CStructs, ANewerOneMustLeaveItsNewFieldsZero) {
  struct {
    hostattn_args args;
    std::int64_t future;
  } newer{{}, -1};
  hostattn_args_init(&newer.args, sizeof newer);
  CCase c = plain();
  c.options = newer.args;
  newer.args = c.args();
  EXPECT_TRUE(is_right(c, hostattn_attention(&newer.args)));
  newer.future = 1;
  EXPECT_TRUE(is_refused(hostattn_attention(&newer.args), "struct_size", HOSTATTN_UNSUPPORTED));
}

TEST(CStructs, ImpossibleSizesAreRefused) {
  for (const std::size_t size : {std::size_t{0}, offsetof(A, out), offsetof(A, lse) + 4, ~std::size_t{0}}) {
    EXPECT_TRUE(is_refused(with(&A::struct_size, size), "struct_size is")) << size;
  }
}

TEST(CStructs, NullAndUninitialisedOnesAreRefused) {
  CCase c = plain();
  hostattn_args args = c.args();
  hostattn_plan plan{};
  hostattn_job job{};
  std::int64_t count = 0;
  hostattn_args_init(nullptr, sizeof args);
  hostattn_append_args_init(nullptr, sizeof(hostattn_append_args));
  EXPECT_TRUE(is_refused(hostattn_supports(nullptr), "args is null"));
  EXPECT_TRUE(is_refused(hostattn_append_kv(nullptr), "args is null"));
  EXPECT_TRUE(is_refused(hostattn_workspace_size(&args, 1, nullptr), "size is null"));
  EXPECT_TRUE(is_refused(hostattn_plan_make(&args, 1, nullptr), "plan is null"));
  EXPECT_TRUE(is_refused(hostattn_plan_make(&args, 1, &plan), "workspace"));
  EXPECT_TRUE(is_refused(hostattn_plan_bind(&plan, &args, &job), "plan is not initialised"));
  EXPECT_TRUE(is_refused(hostattn_job_task_count(&job, &count), "job is not initialised"));
  EXPECT_TRUE(is_refused(hostattn_job_run(nullptr), "job is null"));
  EXPECT_TRUE(is_refused(hostattn_job_run_task(&job, 0), "job is not initialised"));
  EXPECT_TRUE(is_refused(hostattn_convert(nullptr, &args.out), "from is null"));
  EXPECT_TRUE(is_refused(hostattn_convert(&args.q, nullptr), "to is null"));
  EXPECT_TRUE(is_refused(hostattn_merge(nullptr, 1, &args.out, nullptr), "parts is null"));
  EXPECT_TRUE(is_refused(hostattn_merge(nullptr, 0, &args.out, nullptr), "count is 0"));
  EXPECT_TRUE(is_refused(hostattn_merge(nullptr, 1, nullptr, nullptr), "out is null"));
  EXPECT_TRUE(c.untouched());
}

TEST(CIsa, AmxIsInUseExactlyIfItWasGranted) {
  const bool granted = hostattn_request_amx() == HOSTATTN_OK;
  const std::string isa = hostattn_isa();
  EXPECT_FALSE(isa.empty());
  if (std::getenv("HOSTATTN_ISA") == nullptr) {
    EXPECT_EQ(isa == "amx", granted);
  }
}

}  // namespace
}  // namespace hostattn::test

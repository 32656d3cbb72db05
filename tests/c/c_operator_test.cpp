// What only C's operator can get wrong. tests/operator runs its results and rules through C.
#include <c/c_checks.hpp>

#include <cstdint>

namespace hostattn::test {
namespace {

// One token of one channel, without a cache.
struct COperator : testing::Test {
  COperator() {
    hostattn_self_attention_param_init(&param, sizeof param);
    hostattn_self_attention_args_init(&args, sizeof args);
    param.headNum = 1;
    param.calcType = HOSTATTN_CALC_PA_ENCODER;
    args.query = args.key = args.value = args.output = {&in, HOSTATTN_F16, HOSTATTN_ND, 2, {1, 1}};
    args.output.data = &out;
    args.seqLen = {&length, HOSTATTN_INT32, HOSTATTN_ND, 1, {1}};
  }

  [[nodiscard]] int run() const { return hostattn_self_attention_run(&param, &args); }

  f16 in{3.0F};
  f16 out{0.0F};
  std::int32_t length = 1;
  hostattn_self_attention_param param{};
  hostattn_self_attention_args args{};
};

TEST_F(COperator, TheDefaultsAreThoseOfTheManual) {
  EXPECT_EQ(param.qScale * param.qkScale, 1);
  EXPECT_TRUE(succeeded(run()));
  EXPECT_EQ(static_cast<float>(out), 3);
}

TEST_F(COperator, NullsAndBadSizesAreRefused) {
  EXPECT_TRUE(is_refused(hostattn_self_attention_check_param(nullptr), "param is null"));
  EXPECT_TRUE(is_refused(hostattn_self_attention_run(&param, nullptr), "args is null"));
  EXPECT_TRUE(is_refused(hostattn_self_attention_infer_shape(&param, &args, nullptr), "output is null"));
  EXPECT_TRUE(is_refused(hostattn_self_attention_setup(&param, &args, nullptr), "workspace_size is null"));
  EXPECT_TRUE(is_refused(hostattn_self_attention_refresh(&param, &args, nullptr, &args.value), "key is null"));
  EXPECT_TRUE(is_refused(hostattn_self_attention_refresh(&param, &args, &args.key, nullptr), "value is null"));
  args.struct_size = 8;
  EXPECT_TRUE(is_refused(run(), "struct_size is 8"));
  param.reserved = 1;
  EXPECT_TRUE(is_refused(run(), "reserved"));
}

TEST_F(COperator, FieldsThatWouldBeIgnoredAreRefused) {
  args.pool = &length;
  EXPECT_TRUE(is_refused(run(), "parallel_for is null"));
  args.cacheV.list_size = 1;
  EXPECT_TRUE(is_refused(run(), "cacheV.list is null"));
  args.cacheK = {args.key, &args.key, 1};
  EXPECT_TRUE(is_refused(run(), "cacheK has both"));
}

TEST_F(COperator, UnknownTypesAndRanksAreRefused) {
  args.query.rank = ~std::size_t{0};
  EXPECT_TRUE(is_refused(run(), "rule 12: query has shape"));
  args.seqLen.dtype = 16;
  EXPECT_TRUE(is_refused(run(), "rule 8: seqLen"));
}

}  // namespace
}  // namespace hostattn::test

// The DLPack adapter: each field of a tensor reaches the view, or is refused by name.
#include <hostattn/adapters/dlpack.hpp>
#include <hostattn/attention.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>

namespace hostattn::dlpack {
namespace {

class DlPack : public testing::Test {
 protected:
  static void expect_refusal(const Status& status, StatusCode code, const std::string& start) {
    EXPECT_EQ(status.code(), code);
    EXPECT_EQ(std::string(status.message()).substr(0, start.size()), start);
  }

  float data[4] = {};
  std::int64_t shape[4] = {2, 3, 5, 7};
  DLTensor tensor{data, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, nullptr, 0};
};

TEST_F(DlPack, NullStridesMeanDense) {
  const auto expect_same = [](const Result<InputView>& actual, const InputView& expected) {
    ASSERT_STREQ(actual.status.message(), "");
    EXPECT_EQ(actual.value.data, expected.data);
    EXPECT_EQ(actual.value.shape, expected.shape);
    EXPECT_EQ(actual.value.packed, expected.packed);
    for (std::size_t axis = expected.packed ? 1 : 0; axis < 4; ++axis) {
      EXPECT_EQ(actual.value.byte_strides[axis], expected.byte_strides[axis]);
    }
  };
  expect_same(input("q", tensor), bnsd(data, {2, 3, 5, 7}));
  expect_same(input("q", tensor, Order::bsnd), bsnd(data, {2, 3, 5, 7}));
  tensor.ndim = 3;
  expect_same(input("q", tensor, Order::packed), packed(data, {2, 3, 5}));
}

TEST_F(DlPack, StridesCountElementsAndTheOffsetCountsBytes) {
  std::int64_t strides[] = {0, 100, -14, 2};
  tensor.strides = strides;
  tensor.byte_offset = 8;
  tensor.dtype.bits = 16;
  const OutputView view = output("out", tensor, Order::bsnd).value;
  EXPECT_EQ(view.data, &data[2]);
  EXPECT_EQ(view.byte_strides, (Extents{0, -28, 200, 4}));
}

TEST_F(DlPack, TranslatesTypes) {
  const std::pair<DLDataType, DType> types[] = {
    {{kDLFloat, 32, 1}, DType::f32},
    {{kDLFloat, 16, 1}, DType::f16},
    {{kDLBfloat, 16, 1}, DType::bf16},
#if defined(DLPACK_MAJOR_VERSION)
    {{kDLBool, 8, 1}, DType::boolean},
#endif
    {{kDLInt, 8, 1}, DType::int8},
    {{kDLInt, 32, 1}, DType::int32},
    {{10, 8, 1}, DType::fp8_e4m3},  // kDLFloat8_e4m3fn and kDLFloat8_e5m2, which older headers do not name
    {{12, 8, 1}, DType::fp8_e5m2},
    {{kDLUInt, 8, 1}, DType::boolean}
  };
  for (const auto& [type, dtype] : types) {
    tensor.dtype = type;
    ASSERT_STREQ(input("q", tensor).status.message(), "");
    EXPECT_EQ(input("q", tensor).value.dtype, dtype);
  }
}

TEST_F(DlPack, RefusesOtherTypes) {
  for (const DLDataType type : {DLDataType{kDLFloat, 64, 1}, {kDLFloat, 32, 4}, {kDLInt, 16, 1}, {kDLUInt, 16, 1}}) {
    tensor.dtype = type;
    expect_refusal(input("k", tensor).status, StatusCode::unsupported,
                   "k: the DLPack type has code " + std::to_string(type.code) + ", " + std::to_string(type.bits));
  }
}

TEST_F(DlPack, TakesOnlyHostMemory) {
  tensor.device.device_type = kDLCUDAHost;
  EXPECT_TRUE(input("v", tensor).status.ok());
  tensor.device.device_type = kDLCUDA;
  expect_refusal(input("v", tensor).status, StatusCode::unsupported, "v: it is on DLPack device type 2");
}

TEST_F(DlPack, RefusesMalformedTensors) {
  const StatusCode invalid = StatusCode::invalid_argument;
  expect_refusal(input("q", tensor, Order::packed).status, invalid, "q: it has 4 dimensions; it must have 3");
  expect_refusal(input("q", tensor, static_cast<Order>(9)).status, invalid, "q: the order is 9");
  std::int64_t strides[] = {0, (std::int64_t{1} << 62) + 1, 0, 1};  // In bytes it would wrap to 4.
  tensor.strides = strides;
  expect_refusal(input("q", tensor).status, invalid, "q: stride 1 is 4611686018427387905");
  tensor.shape = nullptr;
  expect_refusal(input("q", tensor).status, invalid, "q: its shape is null");
}

TEST_F(DlPack, AnOffsetDoesNotHideNullData) {
  tensor.data = nullptr;
  tensor.byte_offset = 64;
  EXPECT_EQ(input("q", tensor).value.data, nullptr);
}

// One tensor of two tokens, [0, 0] and [4, 8], is the queries, keys and values. At scale 0 the keys weigh alike.
TEST_F(DlPack, FeedsACall) {
  std::int64_t extents[] = {1, 1, 2, 2};
  tensor.shape = extents;
  const OutputView out = output("out", tensor).value;
  float tokens[] = {0, 0, 4, 8};
  tensor.data = tokens;
  const InputView x = input("x", tensor).value;
  Options options;
  options.scale = 0;
  ASSERT_STREQ(attention(x, x, x, out, mask::Causal{}, options).message(), "");
  EXPECT_EQ(data[2], 2);
  EXPECT_EQ(data[3], 4);
}

#if defined(DLPACK_MAJOR_VERSION)
TEST_F(DlPack, HonoursTheVersionAndTheReadOnlyFlag) {
  DLManagedTensorVersioned managed{{DLPACK_MAJOR_VERSION, 99}, nullptr, nullptr, 0, tensor};
  EXPECT_EQ(output("out", managed).value.data, data);
  managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_EQ(input("q", managed, Order::bsnd).value.shape, (Extents{2, 5, 3, 7}));
  expect_refusal(output("out", managed).status, StatusCode::invalid_argument, "out: it is flagged read-only");
  managed.version.major = 2;
  expect_refusal(input("q", managed).status, StatusCode::unsupported, "q: its DLPack major version is 2");
  expect_refusal(output("out", managed).status, StatusCode::unsupported, "out: its DLPack major version is 2");
}
#endif

}  // namespace
}  // namespace hostattn::dlpack

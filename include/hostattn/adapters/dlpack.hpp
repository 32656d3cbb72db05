// Views of DLPack tensors (0.6 to 1.x), as NumPy, PyTorch, JAX and TVM export them. A view borrows the tensor's data:
// nothing is copied, and no deleter is called. If your engine ships its own dlpack.h, include that first.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/element.hpp>
#include <hostattn/status.hpp>
#include <hostattn/tensor_view.hpp>

#if !defined(DLPACK_DLPACK_H_)
#include <dlpack/dlpack.h>
#endif

#include <cstddef>
#include <cstdint>

namespace hostattn::dlpack {

/// What a tensor's dimensions stand for.
enum class Order {
  bnsd,    ///< [batch, heads, tokens, channels], or a mask's [batch, heads, queries, keys].
  bsnd,    ///< [batch, tokens, heads, channels].
  packed,  ///< [tokens, heads, channels], in which each sequence follows the one before.
};

}  // namespace hostattn::dlpack

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status dlpack_dtype(const char* name, DLDataType type, DType& dtype) {
  // kDLBool, kDLFloat8_e4m3fn and kDLFloat8_e5m2, which older headers lack.
  constexpr int kBoolCode = 6;
  constexpr int kE4m3Code = 10;
  constexpr int kE5m2Code = 12;
  constexpr struct {
    int code;
    DType dtype;
  } kTypes[] = {{kDLFloat, DType::f32},      {kDLFloat, DType::f16},       {kDLBfloat, DType::bf16},
                {kBoolCode, DType::boolean}, {kDLUInt, DType::boolean},    {kDLInt, DType::int8},
                {kDLInt, DType::int32},      {kE4m3Code, DType::fp8_e4m3}, {kE5m2Code, DType::fp8_e5m2}};
  for (const auto& known : kTypes) {
    if (type.code == known.code && type.bits == 8 * size_of(known.dtype) && type.lanes == 1) {
      dtype = known.dtype;
      return {};
    }
  }
  return unsupported(name, ": the DLPack type has code ", type.code, ", ", type.bits, " bits and ", type.lanes,
                     " lanes; it must be float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int8, int32, bool or "
                     "uint8, with 1 lane");
}

// Fills in the view's shape and strides. Dimension i of the tensor becomes axis `axes[i]`.
template <int Rank>
Status dlpack_layout(const char* name, const DLTensor& tensor, const Axis (&axes)[std::size_t{Rank}],
                     OutputView& view) {
  constexpr std::int64_t kMaxStride = std::int64_t{1} << 60;  // So that it still fits when counted in bytes.
  if (tensor.ndim != Rank) return invalid(name, ": it has ", tensor.ndim, " dimensions; it must have ", Rank);
  if (tensor.shape == nullptr) return invalid(name, ": its shape is null; it must point to ", Rank, " extents");
  view.shape = {1, 1, 1, 1};
  std::int64_t dense = size_of(view.dtype);  // Null strides mean dense and row-major.
  for (int dim = Rank - 1; dim >= 0; --dim) {
    const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[dim] : 0;
    if (stride > kMaxStride || stride < -kMaxStride) {
      return invalid(name, ": stride ", dim, " is ", stride, "; its magnitude must be at most 2^60");
    }
    view.shape[axes[dim]] = tensor.shape[dim];
    view.byte_strides[axes[dim]] = tensor.strides != nullptr ? stride * size_of(view.dtype) : dense;
    dense = wrapping_product(dense, tensor.shape[dim]);
  }
  return {};
}

inline Status dlpack_view(const char* name, const DLTensor& tensor, dlpack::Order order, OutputView& view) {
  const DLDeviceType device = tensor.device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost) {
    return unsupported(name, ": it is on DLPack device type ", static_cast<int>(device), "; it must be in host memory");
  }
  HOSTATTN_TRY(dlpack_dtype(name, tensor.dtype, view.dtype));
  view.data = tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  view.format = Format::ND;
  view.packed = order == dlpack::Order::packed;
  switch (order) {
    case dlpack::Order::bnsd:
      return dlpack_layout<4>(name, tensor, {kBatchAxis, kHeadAxis, kTokenAxis, kChannelAxis}, view);
    case dlpack::Order::bsnd:
      return dlpack_layout<4>(name, tensor, {kBatchAxis, kTokenAxis, kHeadAxis, kChannelAxis}, view);
    case dlpack::Order::packed: return dlpack_layout<3>(name, tensor, {kTokenAxis, kHeadAxis, kChannelAxis}, view);
  }
  return invalid(name, ": the order is ", static_cast<int>(order), "; it must be bnsd, bsnd or packed");
}

#if defined(DLPACK_MAJOR_VERSION)
// Under another major version, no other field may be read.
inline Status check_dlpack_version(const char* name, const DLPackVersion& version) {
  if (version.major == DLPACK_MAJOR_VERSION) return {};
  return unsupported(name, ": its DLPack major version is ", version.major, "; it must be ", DLPACK_MAJOR_VERSION);
}
#endif

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

namespace hostattn::dlpack {
inline namespace HOSTATTN_ABI_NAMESPACE {

/// A tensor to write: an output, or a cache to append to. `name` is what a refusal calls it.
inline Result<OutputView> output(const char* name, const DLTensor& tensor, Order order = Order::bnsd) {
  OutputView view{};
  const Status status = detail::dlpack_view(name, tensor, order, view);
  return {status, view};
}

/// A tensor to read: queries, keys, values, their scales, a mask or key indices.
inline Result<InputView> input(const char* name, const DLTensor& tensor, Order order = Order::bnsd) {
  const Result<OutputView> view = output(name, tensor, order);
  return {view.status, view.value};
}

#if defined(DLPACK_MAJOR_VERSION)
inline Result<OutputView> output(const char* name, const DLManagedTensorVersioned& tensor, Order order = Order::bnsd) {
  if (const Status status = detail::check_dlpack_version(name, tensor.version); !status.ok()) return {status, {}};
  if ((tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    return {detail::invalid(name, ": it is flagged read-only; an output must be writable"), {}};
  }
  return output(name, tensor.dl_tensor, order);
}

inline Result<InputView> input(const char* name, const DLManagedTensorVersioned& tensor, Order order = Order::bnsd) {
  if (const Status status = detail::check_dlpack_version(name, tensor.version); !status.ok()) return {status, {}};
  return input(name, tensor.dl_tensor, order);
}
#endif

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::dlpack

// Finds a query's row in a mask tensor or in the key indices, and reads single entries of it.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/detail/problem/mask_spec.hpp>
#include <hostattn/float16.hpp>

#include <cstddef>
#include <cstdint>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// An extent of 1 broadcasts, and a Repeating mask's extents may be anything. Only those need a division.
HOSTATTN_INLINE Index repeated(Index index, Index extent) {
  if (index < extent) return index;
  return extent == 1 ? 0 : index % extent;
}

inline const std::byte* mask_row(const MaskTensor& tensor, const Query& query) {
  const Extents& shape = tensor.view.shape;
  const Index row = tensor.by_position ? query.position : query.index;
  return row_at(tensor.view, repeated(query.sequence, shape[kBatchAxis]), repeated(query.head, shape[kHeadAxis]),
                shape[kTokenAxis] == 1 ? 0 : row);
}

// One query's row of a mask tensor, as a bias in which -inf hides. It leaves out MaskTensor::negligible_below.
class MaskRow {
 public:
  MaskRow(const MaskTensor& tensor, const Query& query)
      : format_(row_format(tensor.view)), row_(mask_row(tensor, query)), hiding_entry_(tensor.hiding_entry) {}

  [[nodiscard]] HOSTATTN_INLINE float operator[](Index key) const {
    const std::byte* at = row_ + channel_offset(format_, key);
    if (format_.dtype == DType::boolean) return *at != std::byte{0} ? 0 : float_of(kMinusInfinityBits);
    const float entry = format_.dtype == DType::f32   ? *reinterpret_cast<const float*>(at)
                        : format_.dtype == DType::f16 ? static_cast<float>(*reinterpret_cast<const f16*>(at))
                                                      : static_cast<float>(*reinterpret_cast<const bf16*>(at));
    return hiding_entry_ != 0 && bits_of(entry) == bits_of(hiding_entry_) ? float_of(kMinusInfinityBits) : entry;
  }

  [[nodiscard]] HOSTATTN_INLINE bool hides(Index key) const { return bits_of((*this)[key]) == kMinusInfinityBits; }

 private:
  RowFormat format_;
  const std::byte* row_;
  float hiding_entry_;
};

// Whether the heads of a query may have different rows in some mask tensor.
inline bool tensors_depend_on_head(const MaskSpec& mask) {
  for (int i = 0; i < mask.tensor_count; ++i) {
    if (mask.tensors[i].view.shape[kHeadAxis] != 1) return true;
  }
  return false;
}

// One query's list in a KeyIndices tensor.
class IndexRow {
 public:
  IndexRow(const InputView& indices, Index sequence, Index kv_head, Index query)
      : row_(row_at(indices, sequence, repeated(kv_head, indices.shape[kHeadAxis]), query)),
        stride_(row_format(indices).element_stride),
        size_(indices.shape[kChannelAxis]) {}

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index operator[](Index i) const { return *reinterpret_cast<const std::int32_t*>(row_ + i * stride_); }

 private:
  const std::byte* row_;
  Index stride_;
  Index size_;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

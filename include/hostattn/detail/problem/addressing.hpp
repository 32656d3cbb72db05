// Every layout is one address formula. A row is one token's channels in one head; this file finds where a row
// starts and where a channel lies within it. All other code sees only pointers to rows.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/problem.hpp>

#include <cstddef>
#include <cstdint>

namespace hostattn::detail {

// Channel c lies `c / 16 * block_stride + c % 16 * element_stride` bytes into its row. In Q8_0 it belongs to the
// block at `c / 32 * block_stride`.
struct RowFormat {
  DType dtype;
  Index element_stride;
  Index block_stride;
};

// `count` things, `stride` bytes apart.
struct Repeat {
  Index count;
  Index stride;
};

inline namespace HOSTATTN_ABI_NAMESPACE {

// The channels that one step of a view's last stride covers.
inline Index channels_per_step(const InputView& view) {
  if (view.dtype == DType::q8_0) return q8_0::kChannels;
  return view.format == Format::NZ ? kNzBlock : 1;
}

// The steps of each stride.
inline Extents step_counts(const InputView& view) {
  return {view.shape[0], view.shape[1], view.shape[2], view.shape[3] / channels_per_step(view)};
}

inline bool has_elements(const Extents& shape) {
  return shape[0] != 0 && shape[1] != 0 && shape[2] != 0 && shape[3] != 0;
}

// A stride that is never stepped is not checked and may be anything, so the dense one stands in for it.
inline RowFormat row_format(const InputView& view) {
  const Index size = size_of(view.dtype);
  if (!has_elements(view.shape) || view.shape[kChannelAxis] == channels_per_step(view)) {
    return {view.dtype, size, view.dtype == DType::q8_0 ? size : size * kNzBlock};
  }
  const Index stride = view.byte_strides[kChannelAxis];
  if (view.format == Format::NZ || view.dtype == DType::q8_0) return {view.dtype, size, stride};
  return {view.dtype, stride, stride * kNzBlock};
}

// Whether a vector can be loaded from within a block.
inline bool has_dense_blocks(const RowFormat& format) { return format.element_stride == size_of(format.dtype); }

// Not for Q8_0.
inline Index channel_offset(const RowFormat& format, Index channel) {
  return channel / kNzBlock * format.block_stride + channel % kNzBlock * format.element_stride;
}

template <class Void>
auto* row_at(const AnyView<Void>& view, Index batch, Index head, Index token) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  auto* data = static_cast<Byte*>(view.data);
  if (!has_elements(view.shape)) return data;  // which may be null, with any strides
  const Extents& strides = view.byte_strides;
  return data + (batch * strides[0] + head * strides[1] + token * strides[2]);
}

// The row of a token of a sequence that, if the view is packed, starts at token `start`.
template <class Void>
auto* row_of_sequence(const AnyView<Void>& view, Index sequence, Index start, Index head, Index token) {
  return view.packed ? row_at(view, 0, head, start + token) : row_at(view, sequence, head, token);
}

// Where a row's log-sum-exp goes, in an array that is dense over the view's first three axes.
inline Index lse_index(const Extents& shape, Index batch, Index head, Index token) {
  return (batch * shape[kHeadAxis] + head) * shape[kTokenAxis] + token;
}

// The view that holds a sequence: the tensor, the pages, or the list's entry.
inline InputView view_of(const CacheLayout& cache, Index sequence) {
  return cache.kind == CacheKind::list ? cache.list.at(cache.list.entries, sequence) : cache.view;
}

// The rows of one head of one sequence, in a cache of any kind.
class CacheRows {
 public:
  CacheRows(const CacheLayout& cache, Index sequence, Index start, Index head) {
    const InputView view = view_of(cache, sequence);
    format_ = row_format(view);
    token_stride_ = view.byte_strides[kTokenAxis];
    head_stride_ = view.byte_strides[kHeadAxis];
    const bool whole_batch = cache.kind == CacheKind::tensor;
    base_ = whole_batch ? row_of_sequence(view, sequence, start, head, 0) : row_at(view, 0, head, 0);
    if (cache.kind != CacheKind::paged) return;
    pages_ = cache.table.entries.data() + sequence * cache.table.max_pages;
    page_size_ = view.shape[kTokenAxis];
    page_stride_ = view.byte_strides[kBatchAxis];
  }

  [[nodiscard]] const RowFormat& format() const { return format_; }

  [[nodiscard]] Index head_stride() const { return head_stride_; }

  // These tokens as one dense [token][channel] array of floats, or null if they are not one.
  [[nodiscard]] const float* dense_floats(KeyRange tokens, Index channels) const {
    constexpr Index kSize = sizeof(float);
    const bool dense = format_.dtype == DType::f32 && format_.element_stride == kSize &&
                       format_.block_stride == kNzBlock * kSize && token_stride_ == channels * kSize;
    return dense && pages_ == nullptr ? reinterpret_cast<const float*>(base_) + tokens.begin * channels : nullptr;
  }

  // Calls visit(first row, Repeat) for each evenly spaced run of these tokens. It reads no page-table entry but theirs.
  template <class Visit>
  void for_each_run(KeyRange tokens, const Visit& visit) const {
    if (is_empty(tokens)) return;
    if (pages_ == nullptr) return visit(base_ + tokens.begin * token_stride_, Repeat{length(tokens), token_stride_});
    Index page = tokens.begin / page_size_;
    Index slot = tokens.begin % page_size_;
    for (Index left = length(tokens); left > 0; ++page, slot = 0) {
      const Index count = least(left, page_size_ - slot);
      visit(base_ + (pages_[page] * page_stride_ + slot * token_stride_), Repeat{count, token_stride_});
      left -= count;
    }
  }

  // Lists the rows of these tokens.
  void locate(KeyRange tokens, const std::byte** rows) const {
    for_each_run(tokens, [&](const std::byte* first, Repeat run) {
      for (Index i = 0; i < run.count; ++i) rows[i] = first + i * run.stride;
      rows += run.count;
    });
  }

 private:
  RowFormat format_{};
  const std::byte* base_ = nullptr;
  Index token_stride_ = 0;
  Index head_stride_ = 0;
  const std::int32_t* pages_ = nullptr;
  Index page_size_ = 0;
  Index page_stride_ = 0;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

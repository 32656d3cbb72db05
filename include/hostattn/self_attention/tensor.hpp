// The operator's tensors: dense arrays of any rank, shaped as the manual shapes them. A tensor borrows its data, and
// making one checks nothing.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/element.hpp>
#include <hostattn/span.hpp>
#include <hostattn/tensor_view.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace hostattn {

/// The floating-point values match DType's. The integers are for lengths.
enum class TensorType : std::int32_t { f32 = 0, f16 = 1, bf16 = 2, int32 = 16, uint32 = 17 };

/// A tensor's extents, outermost first.
class Shape {
 public:
  /// A shape with more axes keeps its rank, by which it is refused, but only this many extents.
  static constexpr std::size_t kMaxRank = 5;

  HOSTATTN_INLINE Shape() = default;
  HOSTATTN_INLINE Shape(std::initializer_list<std::int64_t> extents)
      : Shape(Span<const std::int64_t>(extents.begin(), extents.size())) {}

  HOSTATTN_INLINE explicit Shape(Span<const std::int64_t> extents) : rank_(extents.size()) {
    for (std::size_t axis = 0; axis < rank_ && axis < kMaxRank; ++axis) extents_[axis] = extents[axis];
  }

  [[nodiscard]] HOSTATTN_INLINE std::size_t rank() const { return rank_; }

  /// 1 past the last axis.
  HOSTATTN_INLINE std::int64_t operator[](std::size_t axis) const { return axis < kMaxRank ? extents_[axis] : 1; }

  [[nodiscard]] HOSTATTN_INLINE std::int64_t element_count() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : extents_) count = detail::wrapping_product(count, extent);
    return count;
  }

  HOSTATTN_INLINE bool operator==(const Shape& other) const {
    bool same = rank_ == other.rank_;
    for (std::size_t axis = 0; axis < kMaxRank; ++axis) same = same && extents_[axis] == other.extents_[axis];
    return same;
  }

  HOSTATTN_INLINE bool operator!=(const Shape& other) const { return !(*this == other); }

 private:
  std::size_t rank_ = 0;
  std::int64_t extents_[kMaxRank] = {1, 1, 1, 1, 1};
};

namespace detail {

template <class T>
HOSTATTN_INLINE constexpr TensorType tensor_type_of() {
  if constexpr (std::is_same_v<T, std::int32_t>) {
    return TensorType::int32;
  } else if constexpr (std::is_same_v<T, std::uint32_t>) {
    return TensorType::uint32;
  } else {
    return static_cast<TensorType>(dtype_of<T>);
  }
}

}  // namespace detail

class Tensor {
 public:
  /// An absent tensor.
  HOSTATTN_INLINE Tensor() = default;

  /// One made from a const pointer is refused wherever the operator would write to it.
  template <class T>
  HOSTATTN_INLINE Tensor(T* data, const Shape& shape, Format format = Format::ND)
      : Tensor(data, detail::tensor_type_of<std::remove_const_t<T>>(), shape, format) {}

  /// For an element type that is known only at run time.
  template <class T>
  HOSTATTN_INLINE Tensor(T* data, TensorType type, const Shape& shape, Format format = Format::ND)
      : data_(data), shape_(shape), type_(type), format_(format), writable_(!std::is_const_v<T>), present_(true) {}

  [[nodiscard]] HOSTATTN_INLINE bool present() const { return present_; }
  [[nodiscard]] HOSTATTN_INLINE bool writable() const { return writable_; }
  [[nodiscard]] HOSTATTN_INLINE const void* data() const { return data_; }
  [[nodiscard]] HOSTATTN_INLINE const Shape& shape() const { return shape_; }
  [[nodiscard]] HOSTATTN_INLINE TensorType type() const { return type_; }
  [[nodiscard]] HOSTATTN_INLINE Format format() const { return format_; }

 private:
  const void* data_ = nullptr;
  Shape shape_;
  TensorType type_ = TensorType::f16;
  Format format_ = Format::ND;
  bool writable_ = false;
  bool present_ = false;
};

/// One tensor for the batch, or a list of one per sequence. It keeps its own copy of a list, but not of the data.
class CacheTensors {
 public:
  HOSTATTN_INLINE CacheTensors() {}  // NOLINT(modernize-use-equals-default): the union would delete it.
  HOSTATTN_INLINE CacheTensors(const Tensor& tensor) : tensor_(tensor) {}
  HOSTATTN_INLINE CacheTensors(std::vector<Tensor> list) : list_(std::move(list)), is_list_(true) {}

  HOSTATTN_INLINE CacheTensors(const CacheTensors& other) : tensor_(other.tensor_), is_list_(other.is_list_) {
    if (is_list_) new (&list_) List(other.list_);
  }

  HOSTATTN_INLINE CacheTensors(CacheTensors&& other) noexcept { take(other); }

  HOSTATTN_INLINE CacheTensors& operator=(CacheTensors other) noexcept {
    if (is_list_) list_.~List();
    take(other);
    return *this;
  }

  HOSTATTN_INLINE ~CacheTensors() {
    if (is_list_) list_.~List();
  }

  [[nodiscard]] HOSTATTN_INLINE bool present() const { return is_list_ || tensor_.present(); }
  [[nodiscard]] HOSTATTN_INLINE bool is_list() const { return is_list_; }

  /// The list's entries, the one tensor, or none.
  [[nodiscard]] HOSTATTN_INLINE Span<const Tensor> tensors() const {
    return is_list_ ? Span<const Tensor>(list_) : Span<const Tensor>(&tensor_, tensor_.present() ? 1 : 0);
  }

 private:
  using List = std::vector<Tensor>;

  HOSTATTN_INLINE void take(CacheTensors& other) {
    tensor_ = other.tensor_;
    is_list_ = other.is_list_;
    if (is_list_) new (&list_) List(std::move(other.list_));
  }

  Tensor tensor_;
  // The linker may take std::vector's code from a unit built for a newer CPU, so none of it runs without a list.
  union {
    List list_;
  };
  bool is_list_ = false;
};

// NOLINTBEGIN(readability-identifier-naming)

/// Leave absent whatever the mode does not use. docs/operator.md gives the shapes.
struct SelfAttentionInputs {
  HOSTATTN_INLINE SelfAttentionInputs() = default;
  HOSTATTN_INLINE SelfAttentionInputs(const SelfAttentionInputs&) = default;
  HOSTATTN_INLINE SelfAttentionInputs(SelfAttentionInputs&&) = default;
  HOSTATTN_INLINE SelfAttentionInputs& operator=(const SelfAttentionInputs&) = default;
  HOSTATTN_INLINE SelfAttentionInputs& operator=(SelfAttentionInputs&&) = default;
  HOSTATTN_INLINE ~SelfAttentionInputs() = default;

  Tensor query;
  Tensor key;
  Tensor value;
  CacheTensors cacheK;
  CacheTensors cacheV;
  Tensor mask;
  Tensor seqLen;       ///< Each sequence's query tokens in this call.
  Tensor tokenOffset;  ///< Each sequence's keys in the cache, this call's tokens included.
  std::int64_t layerId = 0;
};

// NOLINTEND(readability-identifier-naming)

}  // namespace hostattn

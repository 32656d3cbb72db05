// Eigen 3.4 and 5: its 16-bit types as elements, its tensors as views, and its thread pool as an executor.
//
// A tensor here is a named Eigen::Tensor, TensorFixedSize or TensorMap, row-major or column-major. The function's name
// gives the order of its indices. Row-major tensors have adjacent channels, which is faster.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/element.hpp>
#include <hostattn/executor.hpp>
#include <hostattn/tensor_view.hpp>

#include <Eigen/Core>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace hostattn {

// clang-format off
template <> struct ElementType<Eigen::half> { static constexpr DType value = DType::f16; };
template <> struct ElementType<Eigen::bfloat16> { static constexpr DType value = DType::bf16; };
// clang-format on

namespace detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// Eigen's kinds of tensor differ in the type of an axis's number. A constant converts to each without a warning.
template <class Tensor, std::size_t... kIndex>
Extents eigen_extents(const Tensor& tensor, std::index_sequence<kIndex...> /*indices*/) {
  return {tensor.dimensions()[kIndex]...};
}

// Index i of the tensor becomes axis `axes[i]` of the view. An axis that is left out has extent 1.
template <class Tensor, std::size_t Rank>
auto eigen_view(Tensor& tensor, const Axis (&axes)[Rank]) {
  static_assert(Tensor::NumIndices == Rank, "bnsd and bsnd take tensors of rank 4, and packed takes rank 3");
  constexpr bool kRowMajor = static_cast<int>(Tensor::Layout) == static_cast<int>(Eigen::RowMajor);
  auto view = strided(tensor.data(), {1, 1, 1, 1}, {});
  const Extents extents = eigen_extents(tensor, std::make_index_sequence<Rank>());
  std::int64_t stride = 1;
  for (std::size_t step = 0; step < Rank; ++step) {
    const std::size_t index = kRowMajor ? Rank - 1 - step : step;
    view.shape[axes[index]] = extents[index];
    view.strides[axes[index]] = stride;
    stride = wrapping_product(stride, view.shape[axes[index]]);
  }
  return view;
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace detail

inline namespace HOSTATTN_ABI_NAMESPACE {

/// A tensor indexed (batch, head, token, channel).
template <class Tensor, int = Tensor::NumIndices>
auto bnsd(Tensor& tensor) {
  return detail::eigen_view(tensor, {kBatchAxis, kHeadAxis, kTokenAxis, kChannelAxis});
}

/// A tensor indexed (batch, token, head, channel).
template <class Tensor, int = Tensor::NumIndices>
auto bsnd(Tensor& tensor) {
  return detail::eigen_view(tensor, {kBatchAxis, kTokenAxis, kHeadAxis, kChannelAxis});
}

/// A tensor indexed (token, head, channel), in which each sequence follows the one before.
template <class Tensor, int = Tensor::NumIndices>
auto packed(Tensor& tensor) {
  auto view = detail::eigen_view(tensor, {kTokenAxis, kHeadAxis, kChannelAxis});
  view.packed = true;
  return view;
}

/// An executor on a borrowed pool, such as an Eigen::ThreadPool or a ThreadPoolDevice's `*getPool()`. The calling
/// thread takes one share. A call from one of the pool's own threads stays on it: waiting there could deadlock.
class EigenExecutor {
 public:
  explicit EigenExecutor(Eigen::ThreadPoolInterface& pool) : pool_(&pool) {}

  [[nodiscard]] int concurrency() const { return pool_->NumThreads() > 1 ? pool_->NumThreads() : 1; }

  void run(int count, Work work) const {
    if (count <= 1 || pool_->CurrentThreadId() >= 0) {
      for (int index = 0; index < count; ++index) work(index);
      return;
    }
    Team team{work, {static_cast<unsigned>(count - 1)}};
    for (int index = 1; index < count; ++index) {
      pool_->Schedule([&team, index] {
        team.work(index);
        team.finished.Notify();
      });
    }
    work(0);
    team.finished.Wait();
  }

 private:
  // Behind one pointer, so that a closure fits in a std::function without an allocation.
  struct Team {
    Work work;
    Eigen::Barrier finished;
  };

  Eigen::ThreadPoolInterface* pool_;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn

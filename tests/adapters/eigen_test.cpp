// The Eigen adapter: a view must address what Eigen addresses, and the executor must never deadlock its pool.
#include <hostattn/adapters/eigen.hpp>

#include "executor_checks.hpp"

#include <unsupported/Eigen/CXX11/Tensor>

#include <type_traits>

namespace hostattn::test {
namespace {

template <class T>
T* address(const TensorView<T>& view, const Extents& at) {
  T* element = view.data;
  for (std::size_t axis = 0; axis < 4; ++axis) element += at[axis] * view.strides[axis];
  return element;
}

template <int Layout>
void expect_eigens_addresses() {
  Eigen::Tensor<float, 4, Layout> tensor(2, 3, 5, 7);
  EXPECT_EQ(bnsd(tensor).shape, (Extents{2, 3, 5, 7}));
  EXPECT_EQ(address(bnsd(tensor), {1, 2, 3, 4}), &tensor(1, 2, 3, 4));
  EXPECT_EQ(bsnd(tensor).shape, (Extents{2, 5, 3, 7}));
  EXPECT_EQ(address(bsnd(tensor), {1, 3, 2, 4}), &tensor(1, 2, 3, 4));
  EXPECT_FALSE(bsnd(tensor).packed);

  Eigen::TensorFixedSize<float, Eigen::Sizes<5, 3, 7>, Layout> tokens;
  EXPECT_EQ(packed(tokens).shape, (Extents{1, 3, 5, 7}));
  EXPECT_EQ(address(packed(tokens), {0, 2, 4, 3}), &tokens(4, 2, 3));
  EXPECT_TRUE(packed(tokens).packed);
}

TEST(EigenViews, RowMajor) { expect_eigens_addresses<Eigen::RowMajor>(); }
TEST(EigenViews, ColumnMajor) { expect_eigens_addresses<Eigen::ColMajor>(); }

TEST(EigenViews, KeepConstness) {
  const Eigen::Tensor<float, 4> tensor(1, 1, 1, 1);
  Eigen::TensorMap<const Eigen::Tensor<float, 4>> map(tensor.data(), 1, 1, 1, 1);
  static_assert(std::is_same_v<decltype(bnsd(tensor)), TensorView<const float>>);
  static_assert(std::is_same_v<decltype(bnsd(map)), TensorView<const float>>);
  EXPECT_EQ(bnsd(map).data, tensor.data());
}

// The weights are 1/4 and 3/4. Mistaking one 16-bit type for the other would change them, or the values.
TEST(EigenViews, MixHalfAndBfloat16InOneCall) {
  Eigen::half queries[] = {Eigen::half(2), Eigen::half(0)};
  Eigen::bfloat16 keys[] = {Eigen::bfloat16(0), Eigen::bfloat16(0), Eigen::bfloat16(0.5F), Eigen::bfloat16(9)};
  Eigen::half values[] = {Eigen::half(0), Eigen::half(4), Eigen::half(8), Eigen::half(0)};
  Eigen::TensorMap<Eigen::Tensor<Eigen::half, 4, Eigen::RowMajor>> q(queries, 1, 1, 1, 2);
  Eigen::TensorMap<Eigen::Tensor<Eigen::bfloat16, 4, Eigen::RowMajor>> k(keys, 1, 1, 2, 2);
  Eigen::TensorMap<Eigen::Tensor<Eigen::half, 4, Eigen::ColMajor>> v(values, 1, 1, 2, 2);
  Eigen::Tensor<Eigen::bfloat16, 4> out(1, 1, 1, 2);
  Options options;
  options.scale = std::log(3.0F);
  ASSERT_STREQ(attention(bnsd(q), bnsd(k), bnsd(v), bnsd(out), mask::None{}, options).message(), "");
  EXPECT_EQ(static_cast<float>(out(0, 0, 0, 0)), 3);
  EXPECT_EQ(static_cast<float>(out(0, 0, 0, 1)), 2);
}

TEST(EigenPool, SharesWorkWithTheCaller) {
  Eigen::ThreadPool pool(3);
  const EigenExecutor executor(pool);
  EXPECT_EQ(executor.concurrency(), 3);
  EXPECT_EQ(threads_that_run(executor, 0).size(), 0U);
  EXPECT_EQ(threads_that_run(executor, 1), std::set{std::this_thread::get_id()});
  EXPECT_GE(threads_that_run(executor, 3).size(), 2U);
  EXPECT_EQ(attend_on(executor), attend_on({}));
}

TEST(EigenPool, CanBeCalledFromAllOfItsThreadsAtOnce) {
  std::vector<float> results[2];
  Eigen::Barrier finished(2);
  Eigen::ThreadPool pool(2);
  const EigenExecutor executor(pool);
  for (std::vector<float>& result : results) {
    pool.Schedule([&] {
      EXPECT_EQ(threads_that_run(executor, 2), std::set{std::this_thread::get_id()});
      result = attend_on(executor);
      finished.Notify();
    });
  }
  finished.Wait();
  for (const std::vector<float>& result : results) EXPECT_EQ(result, attend_on({}));
}

}  // namespace
}  // namespace hostattn::test

// Where the operator's long steps are compiled: in each includer, or once, with the kernels.
#pragma once

#include <hostattn/detail/self_attention/life_cycle.hpp>

#include <cstddef>

namespace hostattn::detail::op {

// compiled/kernels.cpp defines these. They take public types only, so the two sides' flags may differ.
namespace separately_compiled {

struct Arguments {
  const SelfAttentionParam& param;
  const SelfAttentionInputs& in;
  const Tensor& output;
};

Result<std::size_t> setup(const Arguments& arguments, const Executor& executor);
Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor);
Status run(const Arguments& arguments, const Executor& executor);

}  // namespace separately_compiled

#if defined(HOSTATTN_SEPARATE_COMPILATION)
namespace steps = separately_compiled;
#else
namespace steps = op;
#endif

}  // namespace hostattn::detail::op

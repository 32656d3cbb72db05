// Where the operator's steps are compiled: in each includer, or once, with the kernels. Front ends call `steps::`.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/arguments.hpp>
#include <hostattn/executor.hpp>
#include <hostattn/options.hpp>
#include <hostattn/status.hpp>

#if !defined(HOSTATTN_SEPARATE_COMPILATION)
#include <hostattn/detail/self_attention/life_cycle.hpp>
#endif

#include <cstddef>

namespace hostattn::detail::op {

// compiled/kernels.cpp defines these, as calls of the functions of life_cycle.hpp. Their symbols carry the version, so
// that the headers of one release do not link with the compiled code of another.
inline namespace HOSTATTN_VERSION_NAMESPACE {
namespace separately_compiled {

Status check_param(const SelfAttentionParam& param);
Result<Shape> infer_shape(const Arguments& arguments);
Result<std::size_t> setup(const Arguments& arguments, const Executor& executor);
Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor);
Status run(const Arguments& arguments, const Executor& executor);
Status refresh(const Arguments& arguments, const Tensor& key, const Tensor& value, const Executor& executor);

}  // namespace separately_compiled
}  // namespace HOSTATTN_VERSION_NAMESPACE

#if defined(HOSTATTN_SEPARATE_COMPILATION)
namespace steps = separately_compiled;
#else
namespace steps = op;
#endif

}  // namespace hostattn::detail::op

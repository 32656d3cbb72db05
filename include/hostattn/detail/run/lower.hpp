// Lowers the arguments of an attention call to a checked Problem, with its kernels chosen.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/call.hpp>
#include <hostattn/detail/problem/problem.hpp>
#include <hostattn/detail/run/dispatch.hpp>
#include <hostattn/detail/run/lower_mask.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_and_dispatch(Problem& problem, Depth depth) {
  Features features = 0;
  HOSTATTN_TRY(choose_features(problem.options.isa, features));
  HOSTATTN_TRY(check_call(problem, depth));
  problem.kernels = choose_kernels(problem, features);
  return {};
}

// `call` is a hostattn::Call. The problem points into its mask.
template <class AnyCall>
Status lower(const AnyCall& call, Depth depth, Problem& problem) {
  problem.q = call.q;
  problem.k = detail_layout(call.k);
  problem.v = detail_layout(call.v);
  problem.out = call.out;
  problem.options = call.options;
  problem.mask = no_mask();
  HOSTATTN_TRY(MaskLowering{problem.mask}.add(call.mask));
  return check_and_dispatch(problem, depth);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

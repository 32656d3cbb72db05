// The operator's steps. Each checks the operator's rules once, and then lowers once to attention or append_kv, which
// check their own. Whatever can be refused is refused before the cache is written.
#pragma once

#include <hostattn/call.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/run/attention.hpp>
#include <hostattn/detail/run/lower.hpp>
#include <hostattn/detail/self_attention/arguments.hpp>
#include <hostattn/detail/self_attention/consistency.hpp>
#include <hostattn/detail/self_attention/lowering.hpp>
#include <hostattn/detail/self_attention/request.hpp>
#include <hostattn/detail/self_attention/rules.hpp>

#include <cstddef>

namespace hostattn::detail::op {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_param(const SelfAttentionParam& param) {
  Arguments no_tensors{};
  no_tensors.param = param;
  HOSTATTN_TRY(check_rules_1_to_11(Request(no_tensors)));
  return check_param_values(param);
}

inline Result<Shape> infer_shape(const Arguments& arguments) {
  const Status status = check_param(arguments.param);
  return {status.ok() ? check_leader(Request(arguments)) : status, arguments.query.shape()};
}

inline Status check_all(const Request& request, const Workspace& workspace, const Executor& executor) {
  HOSTATTN_TRY(check_rules_1_to_11(request));
  HOSTATTN_TRY(check_rule_12(request, workspace));
  HOSTATTN_TRY(executor.status());
  return check_workers("the executor's concurrency", executor.concurrency());
}

// Writes the new tokens into the cache if the mode does so, and attends. Without a workspace it allocates one.
inline Status append_and_attend(const Request& request, const Workspace& workspace, const Executor& executor) {
  const Lowering lowering(request, executor);
  const Call<OperatorMask> call = lowering.call(workspace);
  Problem problem{};
  HOSTATTN_TRY(lower(call, Depth::memory, problem));
  const auto append = [](const void* erased) { return static_cast<const Lowering*>(erased)->write_cache(); };
  return plan_and_run(problem, request.mode.writes_cache ? Prelude{append, &lowering} : Prelude{});
}

inline Result<std::size_t> setup(const Arguments& arguments, const Executor& executor) {
  const Request request(arguments);
  const Status status = check_all(request, {}, executor);
  if (!status.ok()) return {status, 0};
  return workspace_size(Lowering(request, executor).call({}), executor.concurrency());
}

inline Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor) {
  const Request request(arguments);
  HOSTATTN_TRY(check_all(request, workspace, executor));
  if (workspace.data == nullptr) return invalid("workspace is null, but execute needs one of the size that setup gave");
  return append_and_attend(request, workspace, executor);
}

inline Status run(const Arguments& arguments, const Executor& executor) {
  const Request request(arguments);
  HOSTATTN_TRY(check_all(request, {}, executor));
  return append_and_attend(request, {}, executor);
}

inline Status refresh(const Arguments& arguments, const Tensor& key, const Tensor& value, const Executor& executor) {
  HOSTATTN_TRY(check_param(arguments.param));
  HOSTATTN_TRY(check_refreshable(arguments));
  Arguments used = arguments;
  used.query = used.mask = used.output = Tensor();
  used.key = key;
  used.value = value;
  const Request request(used, Step::refresh);
  HOSTATTN_TRY(check_all(request, {}, executor));
  return Lowering(request, executor).write_cache();
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op

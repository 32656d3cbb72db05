// The operator's steps. Their order keeps one promise: whatever can be refused is refused before the cache is written.
#pragma once

#include <hostattn/attention.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/consistency.hpp>
#include <hostattn/detail/self_attention/lowering.hpp>
#include <hostattn/detail/self_attention/request.hpp>
#include <hostattn/detail/self_attention/rules.hpp>
#include <hostattn/plan.hpp>

#include <cstddef>
#include <memory>
#include <new>

namespace hostattn::detail::op {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_param(const SelfAttentionParam& param) {
  HOSTATTN_TRY(check_rules_1_to_11({param, SelfAttentionInputs{}, Tensor{}}));
  return check_param_values(param);
}

inline Status check_param_and_query(const Request& request) {
  HOSTATTN_TRY(check_param(request.param));
  return check_query(request);
}

inline Status check_all(const Request& request, const Workspace& workspace, const Executor& executor) {
  HOSTATTN_TRY(check_rules_1_to_11(request));
  HOSTATTN_TRY(check_rule_12(request, workspace));
  HOSTATTN_TRY(executor.status());
  return check_workers("the executor's concurrency", executor.concurrency());
}

inline Status append_and_attend(const Lowering& lowering, const Call<OperatorMask>& call) {
  const Executor& executor = call.options.executor;
  const Result<Plan> plan = Plan::make(call, executor.concurrency());
  HOSTATTN_TRY(plan.status);
  const Result<Job> job = plan.value.bind(call);
  HOSTATTN_TRY(job.status);
  HOSTATTN_TRY(executor.run(1, {[](void*, int) {}, nullptr}));  // an executor that cannot run says so now
  HOSTATTN_TRY(lowering.write_cache());
  // It is too late to refuse. An executor that fails after all has called nothing, so this thread does the work.
  return job.value.run().ok() ? Status{} : job.value.run_share(0, 1);
}

inline Result<std::size_t> setup(const Request& request, const Executor& executor) {
  const Status status = check_all(request, {}, executor);
  if (!status.ok()) return {status, 0};
  return workspace_size(Lowering(request).call(executor, {}), executor.concurrency());
}

inline Status execute(const Request& request, const Workspace& workspace, const Executor& executor) {
  HOSTATTN_TRY(check_all(request, workspace, executor));
  if (workspace.data == nullptr) return invalid("workspace is null, but execute needs one of the size that setup gave");
  const Lowering lowering(request);
  const Call<OperatorMask> call = lowering.call(executor, workspace);
  return request.mode.writes_cache ? append_and_attend(lowering, call) : attention(call);
}

inline Status run(const Request& request, const Executor& executor) {
  HOSTATTN_TRY(check_all(request, {}, executor));
  const Lowering lowering(request);
  Call<OperatorMask> call = lowering.call(executor, {});
  if (!request.mode.writes_cache) return attention(call);

  struct alignas(kWorkspaceAlignment) Line {
    std::byte bytes[kWorkspaceAlignment];
  };
  const Result<std::size_t> size = workspace_size(call, executor.concurrency());
  HOSTATTN_TRY(size.status);
  const std::unique_ptr<Line[]> memory(new (std::nothrow) Line[size.value / sizeof(Line) + 1]);
  if (!memory) return failure(StatusCode::out_of_memory, "could not allocate a workspace of ", size.value, " bytes");
  call.options.workspace = {memory.get(), size.value};
  return append_and_attend(lowering, call);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op

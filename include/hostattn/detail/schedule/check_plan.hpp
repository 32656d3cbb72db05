// Checks that a call is one that a plan can serve.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/call.hpp>
#include <hostattn/detail/schedule/schedule.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_planned(const Schedule& schedule) {
  return schedule.workers != 0 ? Status{} : invalid("the plan or job is empty: making or binding it did not succeed");
}

inline Status check_same(const char* what, Index found, Index planned) {
  return found == planned ? Status{} : invalid(what, " is ", found, ", but the plan was made for ", planned);
}

inline Status check_same_geometry(const Geometry& found, const Geometry& planned) {
  HOSTATTN_TRY(check_same("the batch", found.batch, planned.batch));
  HOSTATTN_TRY(check_same("the number of query heads", found.heads, planned.heads));
  HOSTATTN_TRY(check_same("the number of KV heads", found.kv_heads, planned.kv_heads));
  HOSTATTN_TRY(check_same("the head size", found.head_size, planned.head_size));
  HOSTATTN_TRY(check_same("the value head size", found.value_size, planned.value_size));
  HOSTATTN_TRY(check_same("the padded query length", found.padded_queries, planned.padded_queries));
  return check_same("reproducible", found.reproducible ? 1 : 0, planned.reproducible ? 1 : 0);
}

inline Status check_same_kernels(const PrefillKernel& found, const PrefillKernel& planned) {
  if (found.compute == planned.compute && found.needs == planned.needs) return {};
  return invalid("this call's types and options take other kernels, of precision ",
                 name_of(precision_of(found.compute)), ", than those that the plan was made for, of precision ",
                 name_of(precision_of(planned.compute)));
}

inline Status check_against_plan(const Problem& problem, const Schedule& schedule) {
  HOSTATTN_TRY(check_planned(schedule));
  HOSTATTN_TRY(check_same_geometry(problem.geometry, schedule.geometry));
  HOSTATTN_TRY(check_same_kernels(*problem.kernels.prefill, *schedule.kernels.prefill));
  HOSTATTN_TRY(check_same("the number of sequences with output", sequence_count(problem), schedule.sequence_count));
  Sequence found{};
  for (Index b = 0; b < schedule.sequence_count; ++b) {
    const Sequence& planned = schedule.sequences[b];
    found = next_sequence(problem, b, found);
    if (found.q_len != planned.q_len || found.kv_len != planned.kv_len) {
      return invalid("q_lens[", b, "] and kv_lens[", b, "] are ", found.q_len, " and ", found.kv_len,
                     ", but the plan was made for ", planned.q_len, " and ", planned.kv_len);
    }
  }
  const void* given = problem.options.workspace.data;
  if (given != nullptr && given != schedule.workspace.data) {
    return invalid("workspace is not the one that the plan was made in; give that one, or none");
  }
  return check_workspace_apart(schedule.workspace.data, schedule.workspace.size, problem);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

// The limit on threads, which both the pool and the schedule enforce.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/status.hpp>

namespace hostattn::detail {

inline constexpr int kMaxWorkers = 4096;

inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_workers(const char* name, int workers) {
  if (workers >= 1 && workers <= kMaxWorkers) return {};
  return invalid(name, " is ", workers, "; it must be between 1 and ", kMaxWorkers);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

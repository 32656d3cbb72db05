// Asks for memory that a kernel will need later, while it computes with what it has.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cstddef>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// Into the L1 cache. On Zen 5 that was faster than into L2, by 5% in decode and 2% in prefill; on Skylake it was a tie.
HOSTATTN_INLINE void prefetch([[maybe_unused]] const std::byte* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

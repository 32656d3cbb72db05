// What every entry point of the C interface shares: it is exported, and a Status becomes a code and the calling
// thread's last error. Include this before c_api.h.
#pragma once

#if defined(__GNUC__)
#pragma GCC visibility push(default)  // so that -fvisibility=hidden leaves exactly these functions exported
#endif
#include <hostattn/c_api.h>
#if defined(__GNUC__)
#pragma GCC visibility pop
#endif

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/c/structs.hpp>
#include <hostattn/status.hpp>

#include <cstring>

namespace hostattn::detail::c {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline thread_local char last_error[sizeof(Status)];

// Runs the body of an entry point, and turns its Status into what C sees.
template <class Body>
int entry(Body body) {
  const Status status = body();
  if (!status.ok()) std::memcpy(last_error, status.message(), std::strlen(status.message()) + 1);
  return static_cast<int>(status.code());
}

// Writes a result through the caller's pointer.
template <class T>
Status deliver(const Result<T>& result, const char* name, T* destination) {
  HOSTATTN_TRY(check_not_null(name, destination));
  if (result.status.ok()) *destination = result.value;
  return result.status;
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::c

// The little that the pool needs of the operating system. It prefers POSIX threads, because std::thread can report a
// failure to start only by throwing.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cerrno>
#include <thread>

#if defined(__unix__) || defined(__APPLE__)
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#else
#include <system_error>
#endif

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// start_thread returns 0, or an errno value.
#if defined(__unix__) || defined(__APPLE__)

using OsThread = pthread_t;

inline int start_thread(OsThread& thread, void* (*body)(void*), void* argument) {
  return pthread_create(&thread, nullptr, body, argument);
}
inline void join_thread(OsThread& thread) { pthread_join(thread, nullptr); }
inline long process_id() { return getpid(); }

#else

using OsThread = std::thread;

inline int start_thread(OsThread& thread, void* (*body)(void*), void* argument) {
  try {
    thread = std::thread(body, argument);
    return 0;
  } catch (...) {
    return EAGAIN;
  }
}
inline void join_thread(OsThread& thread) { thread.join(); }
inline long process_id() { return 0; }

#endif

// The cores that the calling thread may run on.
inline int usable_cores() {
#if defined(__linux__) && defined(CPU_COUNT)
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  const unsigned count = std::thread::hardware_concurrency();
  return count == 0 ? 1 : static_cast<int>(count);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

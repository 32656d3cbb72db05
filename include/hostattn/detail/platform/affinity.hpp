// The cores that a pool's threads may run on. Linux keeps a CPU affinity for each thread and none for the process, and
// a new thread inherits its creator's. So a pool made by a pinned thread would have all its threads on one core.
// Instead, a caller that OpenMP pinned gives them all of OpenMP's places, and any other with a single core adds the
// main thread's. A limit set from outside, as by taskset or a container, still holds, and so does a caller's choice of
// several cores.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/platform/os_thread.hpp>

#if defined(__linux__) && !defined(__ANDROID__)
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#endif

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

#if defined(__linux__) && !defined(__ANDROID__)

// dlsym, referred to weakly and used to find dlopen, so that no includer has to link libdl.
static void* weak_dlsym(void* library, const char* name) noexcept __attribute__((weakref("dlsym")));

template <class Function>
Function* find_function(void* library, const char* name) {
  return &weak_dlsym != nullptr ? reinterpret_cast<Function*>(weak_dlsym(library, name)) : nullptr;
}

// The first OpenMP runtime that the process loaded, or null. It is found by its file's name, since one that came with a
// plug-in or a Python module has no global symbols.
inline void* open_openmp_runtime() {
  constexpr std::size_t kMaxPath = 4096;
  char path[kMaxPath] = "";
  const auto keep_if_openmp = [](dl_phdr_info* library, std::size_t /*size*/, void* kept) {
    constexpr const char* kRuntimes[] = {"/libgomp", "/libomp", "/libiomp"};
    for (const char* runtime : kRuntimes) {
      const char* name = std::strstr(library->dlpi_name, runtime);
      if (name == nullptr || std::strchr(name + 1, '/') != nullptr) continue;
      return std::snprintf(static_cast<char*>(kept), kMaxPath, "%s", library->dlpi_name);
    }
    return 0;
  };
  const auto open = find_function<void*(const char*, int)>(RTLD_DEFAULT, "dlopen");
  return open != nullptr && dl_iterate_phdr(keep_if_openmp, path) > 0 ? open(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

// Under OMP_PROC_BIND and its kin, an OpenMP runtime divides the process's cores into places, and pins the main thread
// to the first, libgomp as soon as it is loaded. If `cores` is one such place, this widens it to them all.
inline void undo_openmp_binding(cpu_set_t& cores) {
  constexpr const char* kVariables[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  bool binds = false;
  for (const char* variable : kVariables) binds = binds || std::getenv(variable) != nullptr;
  void* const runtime = binds ? open_openmp_runtime() : nullptr;
  if (runtime == nullptr) return;
  const auto place_count = find_function<int()>(runtime, "omp_get_num_places");
  const auto place_size = find_function<int(int)>(runtime, "omp_get_place_num_procs");
  const auto place_cores = find_function<void(int, int*)>(runtime, "omp_get_place_proc_ids");
  if (place_count == nullptr || place_size == nullptr || place_cores == nullptr) return;

  cpu_set_t all{};
  bool is_a_place = false;
  for (int place = 0; place < place_count() && place_size(place) <= CPU_SETSIZE; ++place) {
    int ids[CPU_SETSIZE];
    place_cores(place, ids);
    cpu_set_t set{};
    for (int i = 0; i < place_size(place); ++i) CPU_SET(static_cast<std::size_t>(ids[i]), &set);
    is_a_place = is_a_place || CPU_EQUAL(&set, &cores);
    CPU_OR(&all, &all, &set);
  }
  if (is_a_place) cores = all;
}

class ProcessCores {
 public:
  HOSTATTN_COLD ProcessCores() {
    cpu_set_t callers{};
    if (sched_getaffinity(0, sizeof callers, &callers) != 0) return;  // more cores than a cpu_set_t holds
    cores_ = callers;
    undo_openmp_binding(cores_);
    cpu_set_t main_threads{};
    if (count() == 1 && sched_getaffinity(getpid(), sizeof main_threads, &main_threads) == 0) {
      CPU_OR(&cores_, &cores_, &main_threads);
    }

    cpu_set_t after{};  // LLVM's runtime pins the first thread that asks it anything.
    sched_getaffinity(0, sizeof after, &after);
    if (!CPU_EQUAL(&after, &callers)) sched_setaffinity(0, sizeof callers, &callers);
  }

  // 0 if unknown.
  [[nodiscard]] int count() const { return CPU_COUNT(&cores_); }

  // If this fails, the thread keeps the cores that it inherited.
  void give_to(OsThread& thread) const { pthread_setaffinity_np(thread, sizeof cores_, &cores_); }

 private:
  cpu_set_t cores_{};
};

#else  // Elsewhere the system places the threads.

struct ProcessCores {
  [[nodiscard]] int count() const { return 0; }
  void give_to(OsThread& /*thread*/) const {}
};

#endif

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

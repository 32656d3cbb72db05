// Loads shared libraries that each embed a copy of hostattn, runs their probes at once, and unloads them one by one.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

bool probe_all(const std::vector<void*>& libraries) {
  std::atomic<bool> right{true};
  std::vector<std::thread> threads;
  threads.reserve(libraries.size());
  for (void* library : libraries) {
    threads.emplace_back([&right, probe = reinterpret_cast<const char* (*)()>(dlsym(library, "probe"))] {
      if (probe == nullptr || probe() == nullptr) right = false;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<void*> libraries;
  for (int index = 1; index < argc; ++index) {
    libraries.push_back(dlopen(argv[index], RTLD_NOW | RTLD_GLOBAL));  // Global, so that their symbols can clash.
    if (libraries.back() == nullptr) {
      std::puts(dlerror());
      return 1;
    }
  }
  for (; !libraries.empty(); libraries.erase(libraries.begin())) {
    if (!probe_all(libraries) || dlclose(libraries.front()) != 0) return 1;
  }
  return argc > 1 ? 0 : 1;
}

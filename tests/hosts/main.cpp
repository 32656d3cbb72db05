// Runs the probe that is linked in, and prints "ok" and its back end.
#include <cstdio>

extern "C" const char* probe();
extern "C" __attribute__((weak)) const char* wide_probe();

int main(int argc, char** /*argv*/) {
  // A copy built for a newer processor, where one is linked, must be reachable or the linker would drop it.
  const char* isa = argc > 1 && wide_probe != nullptr ? wide_probe() : probe();
  if (isa == nullptr) return 1;
  std::printf("ok %s\n", isa);
}

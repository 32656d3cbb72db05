// The machine's two ceilings: f32 multiply-adds with no loads, and reading memory with no arithmetic.
#include <omp.h>

#include <cstddef>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = kLanes == 8 ? 12 : 24;  // Enough to hide the latency, and few enough to stay in registers.

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Bits = int __attribute__((vector_size(4 * kLanes)));

volatile float seed = 1e-3F;
volatile float sink;

}  // namespace

extern "C" void spend_flops(double flops) {
#pragma omp parallel
  {
    Floats x = Floats{} + seed;
    Floats sums[kChains];
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = x * static_cast<float>(chain);
    for (auto steps = static_cast<long>(flops / (2 * kChains * kLanes) / omp_get_num_threads()); steps > 0; --steps) {
#ifdef __aarch64__
      __asm__ volatile("" : "+w"(x));
#else
      __asm__ volatile("" : "+v"(x));
#endif
#pragma GCC unroll 24
      for (int chain = 0; chain < kChains; ++chain) sums[chain] += x * x;
    }
    for (int chain = 1; chain < kChains; ++chain) sums[0] += sums[chain];
    for (int lane = 0; lane < kLanes; ++lane) sink = sums[0][lane];
  }
}

extern "C" void read_bytes(const Bits* k, const Bits* v, std::size_t bytes_each) {
#pragma omp parallel
  {
    Bits seen{};
#pragma omp for nowait
    for (std::size_t i = 0; i < bytes_each / sizeof(Bits); ++i) seen |= k[i] ^ v[i];
    for (int lane = 0; lane < kLanes; ++lane) sink = static_cast<float>(seen[lane]);
  }
}

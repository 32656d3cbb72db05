// What the processor and the operating system allow. It reads CPUID itself, because __builtin_cpu_supports in
// clang 14 knows neither F16C nor AMX.
#pragma once

#include <hostattn/detail/config.hpp>
#include <hostattn/detail/message.hpp>
#include <hostattn/options.hpp>
#include <hostattn/status.hpp>

#include <atomic>
#include <cerrno>
#include <cstdint>

#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace hostattn::detail {

// Outside the baseline's namespace: the permission is the process's, whichever translation unit learnt of it.
inline std::atomic<bool> amx_known_permitted{false};

inline namespace HOSTATTN_BASELINE {

#if defined(__GNUC__) && defined(__x86_64__)

struct CpuidLeaf {
  unsigned eax, ebx, ecx, edx;
};

inline CpuidLeaf read_cpuid(unsigned leaf, unsigned subleaf) {
  CpuidLeaf result{};
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);  // zeros if there is none
  return result;
}

inline bool has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

// Ignores AMX's permission, which can change.
inline Isa detect_isa() {
  // The registers that the operating system saves, as bits of XCR0.
  constexpr unsigned kYmmState = 0x6, kZmmState = 0xe0, kTileState = 0x60000;
  constexpr unsigned kAmxBf16 = 1U << 22, kAmxTile = 1U << 24, kAvx512Bf16 = 1U << 5;

  if (!has_bits(read_cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return Isa::portable;
  unsigned saved = 0;
  unsigned saved_high = 0;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
  const CpuidLeaf extended = read_cpuid(7, 0);
  if (!has_bits(saved, kYmmState) || !has_bits(extended.ebx, bit_AVX2)) return Isa::portable;
  if (!has_bits(saved, kZmmState) ||
      !has_bits(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | unsigned{1U << 31} /* VL */)) {
    return Isa::avx2;
  }
  if (extended.eax < 1 || !has_bits(read_cpuid(7, 1).eax, kAvx512Bf16)) return Isa::avx512;
  return has_bits(saved, kTileState) && has_bits(extended.edx, kAmxBf16 | kAmxTile) ? Isa::amx : Isa::avx512_bf16;
}

#elif defined(__aarch64__) && defined(__linux__)

inline Isa detect_isa() {
  constexpr unsigned long kHwcap2Bf16 = 1UL << 14;
  return (getauxval(AT_HWCAP2) & kHwcap2Bf16) != 0 ? Isa::neon_bf16 : Isa::neon;
}

#elif defined(__aarch64__)

inline Isa detect_isa() { return Isa::neon; }

#else

inline Isa detect_isa() { return Isa::portable; }

#endif

#if defined(__x86_64__) && defined(__linux__)

inline constexpr int kArchGetXcompPerm = 0x1022;
inline constexpr int kArchReqXcompPerm = 0x1023;
inline constexpr int kTileDataFeature = 18;

inline bool amx_permitted() {
  if (amx_known_permitted.load(std::memory_order_relaxed)) return true;
  std::uint64_t features = 0;
  if (syscall(SYS_arch_prctl, kArchGetXcompPerm, &features) != 0) return false;
  if ((features >> kTileDataFeature & 1U) == 0) return false;
  amx_known_permitted.store(true, std::memory_order_relaxed);
  return true;
}

inline Status ask_for_amx() {
  if (syscall(SYS_arch_prctl, kArchReqXcompPerm, long{kTileDataFeature}) != 0) {
    return unsupported("Linux refused permission for AMX, with errno ", errno);
  }
  amx_known_permitted.store(true, std::memory_order_relaxed);
  return {};
}

#else

inline bool amx_permitted() { return false; }
inline Status ask_for_amx() { return unsupported("AMX is offered only on x86-64 Linux"); }

#endif

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail

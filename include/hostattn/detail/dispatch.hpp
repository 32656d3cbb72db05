// Chooses the back end: the best that the processor has, that this build contains, and that HOSTATTN_ISA allows.
#pragma once

#include <hostattn/detail/backend.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/cpu.hpp>
#include <hostattn/detail/message.hpp>
#include <hostattn/options.hpp>

#include <cstdlib>
#include <cstring>

#if !defined(HOSTATTN_SEPARATE_COMPILATION)
#include <hostattn/detail/backends.hpp>
#endif

namespace hostattn::detail {
inline namespace HOSTATTN_BASELINE {

// Null if the build leaves it out.
inline const Backend* find_backend(Isa isa) {
#if defined(HOSTATTN_SEPARATE_COMPILATION)
  return separately_compiled_backend(isa);
#else
  return compiled_backend(isa);
#endif
}

struct IsaInfo {
  const char* name;
  Isa below;  // the next best, which it needs too
  bool is_bf16;
};

// In the order of the enum.
inline constexpr IsaInfo kIsas[] = {
    {"automatic", Isa::portable, false}, {"portable", Isa::portable, false}, {"avx2", Isa::portable, false},
    {"avx512", Isa::avx2, false},        {"avx512_bf16", Isa::avx512, true}, {"amx", Isa::avx512_bf16, true},
    {"neon", Isa::portable, false},      {"neon_bf16", Isa::neon, true},
};
inline constexpr int kIsaCount = sizeof kIsas / sizeof kIsas[0];

inline bool is_known(Isa isa) { return static_cast<int>(isa) >= 0 && static_cast<int>(isa) < kIsaCount; }
inline const IsaInfo& info_of(Isa isa) { return kIsas[static_cast<int>(isa)]; }
inline const char* isa_name(Isa isa) { return is_known(isa) ? info_of(isa).name : "unknown"; }

// Whether a processor that runs `upper` runs `lower`.
inline bool includes(Isa upper, Isa lower) {
  while (upper != lower && upper != Isa::portable) upper = info_of(upper).below;
  return upper == lower;
}

inline Isa without_bf16(Isa isa) {
  while (info_of(isa).is_bf16) isa = info_of(isa).below;
  return isa;
}

struct IsaChoice {
  Isa best;
  Status status;  // a failure if HOSTATTN_ISA names no back end
};

inline IsaChoice read_isa_choice() {
  Isa best = detect_isa();
  while (find_backend(best) == nullptr) best = info_of(best).below;
  const char* cap = std::getenv("HOSTATTN_ISA");  // NOLINT(concurrency-mt-unsafe): once, and we never set it
  if (cap == nullptr || *cap == '\0') return {best, {}};
  for (int i = static_cast<int>(Isa::portable); i < kIsaCount; ++i) {
    if (std::strcmp(cap, kIsas[i].name) != 0) continue;
    while (!includes(static_cast<Isa>(i), best)) best = info_of(best).below;
    return {best, {}};
  }
  return {Isa::portable, invalid("HOSTATTN_ISA is \"", cap,
                                 "\"; it must be portable, avx2, avx512, avx512_bf16, amx, neon or neon_bf16")};
}

inline const IsaChoice& isa_choice() {
  static const IsaChoice choice = read_isa_choice();
  return choice;
}

// It includes every back end that may be forced.
inline Isa highest_isa() {
  const Isa best = isa_choice().best;
  return best == Isa::amx && !amx_permitted() ? Isa::avx512_bf16 : best;
}

// The processors that have AMX run AVX512-BF16's dot product no faster than the two multiply-adds that it replaces,
// by LLVM's model of them. So without permission for AMX, they do better in f32.
inline Isa best_isa() {
  const Isa highest = highest_isa();
  return highest == isa_choice().best ? highest : without_bf16(highest);
}

inline Status choose_isa(Isa wanted, Isa& chosen) {
  if (!isa_choice().status.ok()) return isa_choice().status;
  if (!is_known(wanted)) return invalid("isa has the unknown value ", static_cast<int>(wanted));
  chosen = wanted == Isa::automatic ? best_isa() : wanted;
  if (wanted == Isa::automatic || includes(highest_isa(), wanted)) return {};
  return unsupported("isa is ", isa_name(wanted), ", but this process can use at most ", isa_name(highest_isa()));
}

inline Status request_amx() {
  if (isa_choice().best == Isa::amx) return ask_for_amx();
  return unsupported("AMX is not on offer: the processor, this build and HOSTATTN_ISA allow at most ",
                     isa_name(best_isa()));
}

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail

// The floating-point mode that kernels run in: round to nearest, no traps, and subnormal results flushed to zero.
// Flushing keeps tiny weights from taking the slow path; and because every thread sets the same mode, the caller's
// cannot make bits depend on which thread ran a task. The caller's mode and flags come back afterwards.
//
// The mode is set only by g++ and clang, on x86-64 and AArch64. With another compiler or processor, the kernels run in
// whatever mode their thread has. spin_hint is here as the only other instruction that belongs to no back end.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cstdint>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

#if defined(__GNUC__) && defined(__x86_64__)

struct FloatMode {
  std::uint32_t mxcsr;
};

inline constexpr FloatMode kExactMode{0x1f80};           // every exception masked
inline constexpr FloatMode kFlushMode{0x1f80 | 0x8000};  // and FTZ

inline FloatMode read_float_mode() {
  FloatMode mode{};
  __asm__ volatile("stmxcsr %0" : "=m"(mode.mxcsr));
  return mode;
}

inline void write_float_mode(FloatMode mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode.mxcsr) : "memory"); }

HOSTATTN_INLINE void spin_hint() { __asm__ volatile("pause"); }

#elif defined(__GNUC__) && defined(__aarch64__)

struct FloatMode {
  std::uint64_t control;
  std::uint64_t flags;
};

inline constexpr FloatMode kExactMode{0, 0};
inline constexpr FloatMode kFlushMode{1U << 24, 0};  // FZ

inline FloatMode read_float_mode() {
  FloatMode mode{};
  __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode.control), "=r"(mode.flags));
  return mode;
}

inline void write_float_mode(FloatMode mode) {
  __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(mode.control), "r"(mode.flags) : "memory");
}

HOSTATTN_INLINE void spin_hint() { __asm__ volatile("yield"); }

#else  // Elsewhere the kernels run in the caller's mode.

struct FloatMode {};

inline constexpr FloatMode kExactMode{};
inline constexpr FloatMode kFlushMode{};

inline FloatMode read_float_mode() { return {}; }
inline void write_float_mode(FloatMode /*mode*/) {}
HOSTATTN_INLINE void spin_hint() {}

#endif

class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode) : saved_(read_float_mode()) { write_float_mode(mode); }
  ~ScopedFloatMode() { write_float_mode(saved_); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
  FloatMode saved_;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail

// What all the fuzzers share: reading choices from libFuzzer's bytes, and keeping score.
//
// Random bytes almost never describe a valid call. So each fuzzer builds a valid one and then does it some damage, or
// none. They look for wrong addresses and missing checks, which move a result by about 1; the tests measure precision.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

namespace hostattn::test {

/// Once the bytes run out, every draw is the first of its choices.
class Draws {
 public:
  Draws(const std::uint8_t* bytes, std::size_t size) : next_(bytes), end_(bytes + size) {}

  /// Both ends are included.
  std::int32_t between(std::int32_t least, std::int32_t most) {
    const std::int32_t count = most - least + 1;
    std::int32_t value = byte();
    if (count > 256) value += 256 * byte();
    return least + value % count;
  }

  bool one_in(std::int32_t count) { return between(1, count) == count; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<std::int32_t>(choices.size()) - 1)];
  }

  /// An extent that no tensor may have.
  std::int64_t absurd() {
    return pick<std::int64_t>({-1, INT64_MIN, INT64_MAX, std::int64_t{1} << 31, std::int64_t{1} << 62});
  }

 private:
  std::int32_t byte() { return next_ == end_ ? 0 : *next_++; }

  const std::uint8_t* next_;
  const std::uint8_t* end_;
};

inline void require(bool holds, const char* what, const char* message) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "FAULT: %s. The call said: \"%s\"\n", what, message));
  std::abort();
}

/// Counts a call. The totals are printed at exit, to show that a run did more than collect refusals.
inline void tally(bool accepted) {
  static struct Totals {
    long accepted = 0;
    long refused = 0;
    ~Totals() { static_cast<void>(std::fprintf(stderr, "calls: %ld accepted, %ld refused\n", accepted, refused)); }
  } totals;
  ++(accepted ? totals.accepted : totals.refused);
}

}  // namespace hostattn::test

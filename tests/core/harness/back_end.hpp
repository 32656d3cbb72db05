// The fixture for tests that run on every back end, at each precision that it has a kernel for, with and without
// `reproducible`. That option sends even a single query through the prefill kernel, so each case meets both kernels.
#pragma once

#include <core/harness/trial.hpp>
#include <hostattn/plan.hpp>

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

namespace hostattn::test {

struct Target {
  Isa isa;
  bool reproducible;
  Precision precision = Precision::automatic;
};

/// Such as avx512_default, avx512_reproducible, avx512_int8 and avx512_int8_reproducible.
std::ostream& operator<<(std::ostream& stream, const Target& target);

/// The back ends of this family of processors, from worst to best, whether or not this one has them.
std::vector<Target> targets();

class BackEnd : public testing::TestWithParam<Target> {
 public:
  void SetUp() override;

  /// Normal data and an f32 output, at the target's precision. The inputs are f32, or bf16 if the back end would
  /// otherwise leave its own instructions unused.
  static Scenario random_data(std::vector<SequenceShape> sequences);

  /// The same with Q = K = 0 and scale 1, so that visible keys weigh alike.
  static Scenario level_scores(std::int32_t q_len, std::int32_t kv_len);

  /// Runs on this back end, checks that it was the one to run, and compares with the reference.
  static void check(Trial& trial);
  static void check(const Scenario& scenario);

  /// Also expects every channel of row i of head 0 to be `rows[i]`.
  static void check_rows(const Scenario& scenario, const std::vector<float>& rows);

  /// Spreads a long series of cases over the targets, so that more kernels do not make the suite slower: whether this
  /// target takes case `index`. Each takes one in `period`, and neighbouring targets take different ones.
  static bool takes_turn(int index, int period);

  /// The target's place in targets().
  static int target_index();

  /// The bits of the outputs, unchecked.
  static std::vector<std::uint32_t> bits_of(Trial& trial);
};

/// Token j has `values[j]` in every channel.
Values by_token(std::vector<float> values);

/// Token j has `values[j]` in channel 0, and zeros in the rest.
Values first_channel(std::vector<float> values);

/// In a mask, key j has `values[j]` in every row.
Values by_key(std::vector<float> values);

testing::AssertionResult succeeds(const Status& status);

/// Whether it failed with this code, and its message has all these words in it.
testing::AssertionResult fails(const Status& status, const std::vector<std::string>& words,
                               StatusCode code = StatusCode::invalid_argument);

}  // namespace hostattn::test

/// Declares a suite of TEST_Ps. The slowest emulators leave out the suites whose names begin with Long.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define HOSTATTN_BACK_END_SUITE(Suite) \
  using Suite = BackEnd;               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(targets()), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

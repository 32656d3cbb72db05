// What the operator's tests assert about an outcome.
#pragma once

#include <gtest/gtest.h>
#include <operator/operator_case.hpp>
#include <support/reference.hpp>

#include <initializer_list>
#include <string>

namespace hostattn::test {

inline testing::AssertionResult is_right(OperatorCase& c, const OperatorCase::Runner& runner = {}) {
  const Outcome outcome = c.run(runner);
  if (!outcome.status.ok()) return testing::AssertionFailure() << outcome.status.message();
  if (!outcome.caches_right) return testing::AssertionFailure() << "the caches are wrong";
  if (outcome.relative_error <= (c.query.type == TensorType::f16 ? kF16Bound : kBf16Bound))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the relative error is " << outcome.relative_error;
}

inline testing::AssertionResult is_right(const OperatorScenario& scenario, const OperatorCase::Runner& runner = {}) {
  OperatorCase c(scenario);
  c.poison_unused_cache_rows();
  return is_right(c, runner);
}

/// Refused with nothing written, by a message that holds all of `words`.
inline testing::AssertionResult is_refused(OperatorCase c, std::initializer_list<const char*> words,
                                           const OperatorCase::Runner& runner = {}) {
  const Outcome outcome = c.run(runner);
  const std::string message = outcome.status.message();
  if (outcome.status.ok()) return testing::AssertionFailure() << "it was accepted";
  if (!outcome.output_untouched || !outcome.caches_right) return testing::AssertionFailure() << "it wrote: " << message;
  for (const char* word : words) {
    if (message.find(word) == std::string::npos)
      return testing::AssertionFailure() << "no \"" << word << "\" in: " << message;
  }
  return testing::AssertionSuccess();
}

}  // namespace hostattn::test

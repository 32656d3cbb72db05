// Hidden means hidden: whatever a key and its value hold, no row that cannot see them changes by a bit.
#include <core/harness/back_end.hpp>

#include <cmath>

namespace hostattn::test {
namespace {

HOSTATTN_BACK_END_SUITE(Hidden);
HOSTATTN_BACK_END_SUITE(LongHidden);

// A policy, and a key that it hides from some rows and shows to others.
struct Case {
  Scenario scenario;
  std::int64_t key;
};

std::vector<Case> every_policy(SequenceShape shape) {
  Scenario plain = BackEnd::random_data({shape});
  plain.heads = 2;
  plain.head_size = 16;
  const std::int64_t last = shape.kv_len - 1;
  const auto alternating = [](float shown, float hidden) {
    return [=](const At& at) { return (at.token + at.channel) % 2 == 0 ? shown : hidden; };
  };
  std::vector<Case> cases;
  const auto add = [&](std::int64_t key) -> Scenario& { return cases.emplace_back(Case{plain, key}).scenario; };
  add(last).rules.causal = true;
  add(last - 31).rules.window_left = 30;
  add(last).rules.chunk = last;
  Rules& streaming = add(last - 31).rules;
  streaming.window_left = 30;
  streaming.window_first = 2;
  add(20).boolean = {alternating(1, 0), {DType::boolean}};
  add(20).additive = {alternating(0.5, -kInfinity)};
  Scenario& scaled = add(20);
  scaled.additive = {alternating(0.5, -kInfinity), {DType::f16}, {true, true, false}};
  scaled.mask_scales = {0.25, 2};
  add(1).key_lists = {[](const At& at) {
                        return std::vector<std::int32_t>{7, static_cast<std::int32_t>(at.token % 2), 9};
                      },
                      3};
  add(last - last % 5 - 1).user_policy = true;  // its hook hides it from the second query
  add(2).user_ranges = true;
  return cases;
}

void check_hidden(const Case& each, float key_value, float value_value) {
  Scenario scenario = each.scenario;
  Trial clean(scenario);
  BackEnd::bits_of(clean);
  const auto spoil = [&](Values& values, float value) {
    values = [=, key = each.key](const At& at) { return at.token == key && at.channel % 5 == 0 ? value : values(at); };
  };
  spoil(scenario.k_values, key_value);
  spoil(scenario.v_values, value_value);
  Trial spoiled(scenario);
  BackEnd::bits_of(spoiled);

  SCOPED_TRACE(describe(scenario) + ", K " + std::to_string(key_value) + ", V " + std::to_string(value_value));
  int blind_rows = 0;
  int changed_rows = 0;
  for_each_place({1, scenario.heads, scenario.sequences[0].q_len, 1}, [&](const At& at) {
    const bool same = spoiled.head_bits(0, at.head, at.token) == clean.head_bits(0, at.head, at.token);
    changed_rows += same ? 0 : 1;
    if (clean.sees({0, at.head, at.token, each.key})) return;
    ++blind_rows;
    EXPECT_TRUE(same || BackEnd::HasFailure()) << "head " << at.head << ", query " << at.token;
  });
  EXPECT_GT(blind_rows, 0);
  EXPECT_GT(changed_rows, 0);
}

// Two queries take the decode kernel, unless the target is reproducible.
TEST_P(Hidden, UnderEveryPolicy) {
  for (const std::int32_t queries : {2, 20}) {
    for (const Case& each : every_policy({queries, 50})) check_hidden(each, 0.5, queries == 2 ? kNan : kInfinity);
  }
}

TEST_P(LongHidden, WhateverTheKeyAndValueHold) {
  int turn = 0;
  for (const SequenceShape shape : {SequenceShape{2, 300}, {3, 2600}, {70, 300}}) {
    for (const Case& each : every_policy(shape)) {
      for (const float value : {kNan, kInfinity, -kInfinity, 3e38F}) {
        if (!takes_turn(turn++, shape.kv_len > 300 ? 13 : 5)) continue;
        check_hidden(each, value, value);
      }
    }
  }
}

TEST_P(Hidden, InEachTypeOfCache) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::q8_0, DType::q4_0, DType::fp8_e5m2}) {
    for (const std::int32_t queries : {2, 20}) {
      Case causal = every_policy({queries, 40}).front();
      causal.scenario.head_size = 32;
      causal.scenario.k.dtype = causal.scenario.v.dtype = dtype;
      check_hidden(causal, 1, kNan);
    }
  }
}

}  // namespace
}  // namespace hostattn::test

// What a benchmark times, as a plain value: a shape, and the features that differ from a plain call.
#pragma once

#include <hostattn/element.hpp>
#include <hostattn/options.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace hostattn::bench {

struct Shape {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t head_size;
};

enum class Layout { bnsd, bsnd, nz, pages_of_16, nz_pages_of_16 };

/// Who computes: hostattn::attention, the operator with a dense triangular mask, or Eigen's GEMM, softmax, GEMM.
enum class Path { attention, dense_operator, baseline };

struct Scenario {
  std::string name;
  Shape shape{};
  bool causal = false;
  bool cold = false;                  ///< Calls rotate over caches that together exceed the processor's.
  std::vector<std::int32_t> lengths;  ///< Tokens of each sequence of a ragged batch; the rest is padding.

  DType dtype = DType::f16;  ///< Of all tensors, but Q8_0 is the cache's alone, under f16 queries.
  Layout layout = Layout::bnsd;
  Path path = Path::attention;
  Isa isa = Isa::automatic;
  std::int64_t window_left = -1;
  float softcap = 0;
  float hidden = 0;  ///< The operator's mask entry above the diagonal.
  bool reproducible = false;

  /// A copy with one field changed: `scenario.with(&Scenario::softcap, 50.0F)`.
  template <class Field, class Value>
  Scenario with(Field Scenario::*field, const Value& value) const {
    Scenario changed = *this;
    changed.*field = value;
    return changed;
  }
};

/// The standard workloads. peers/workloads.py has the same ones.
const std::vector<Scenario>& workloads();
const Scenario& workload(const std::string& name);

Scenario causal_scenario(const Shape& shape);

/// Useful work only: 4 * head size for each key that a row sees, ignoring any window.
double flops(const Scenario& scenario);

/// The bytes of Q, K, V and the output, each counted once and without padding.
double bytes(const Scenario& scenario);

}  // namespace hostattn::bench

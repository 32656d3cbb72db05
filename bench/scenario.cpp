#include "scenario.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace hostattn::bench {
namespace {

// The queries and keys of sequence b.
std::pair<double, double> span_of(const Scenario& scenario, std::int64_t b) {
  if (scenario.lengths.empty()) return {scenario.shape.queries, scenario.shape.keys};
  const double length = scenario.lengths[static_cast<std::size_t>(b)];
  return {length, length};
}

}  // namespace

const std::vector<Scenario>& workloads() {
  // Name, {batch, heads, kv heads, queries, keys, head size}, causal, cold, lengths.
  static const std::vector<Scenario> all{
      {"enc-bert", {4, 12, 12, 512, 512, 64}, false, false, {}},
      {"enc-short", {32, 12, 12, 64, 64, 64}, false, false, {}},
      {"enc-ragged", {8, 12, 12, 512, 512, 64}, false, false, {512, 384, 256, 197, 128, 77, 33, 9}},
      {"prefill-llama", {1, 32, 8, 1024, 1024, 128}, true, false, {}},
      {"prefill-long", {1, 8, 2, 4096, 4096, 128}, true, false, {}},
      {"prefill-d256", {1, 8, 4, 1024, 1024, 256}, true, false, {}},
      {"chunk", {1, 32, 8, 128, 4096, 128}, true, false, {}},
      {"decode-gqa", {1, 32, 8, 1, 8192, 128}, false, true, {}},
      {"decode-mha", {4, 32, 32, 1, 2048, 128}, false, true, {}},
      {"decode-mqa", {1, 8, 1, 1, 32768, 128}, false, true, {}},
      {"decode-small", {1, 12, 12, 1, 128, 64}, false, false, {}},
  };
  return all;
}

const Scenario& workload(const std::string& name) {
  const auto found =
      std::find_if(workloads().begin(), workloads().end(), [&](const Scenario& each) { return each.name == name; });
  if (found == workloads().end()) throw std::invalid_argument("no workload is named " + name);
  return *found;
}

Scenario causal_scenario(const Shape& shape) { return {"", shape, true, false, {}}; }

DType query_type(const Scenario& scenario) {
  return scenario.dtype == DType::f32 || scenario.dtype == DType::bf16 ? scenario.dtype : DType::f16;
}

double flops(const Scenario& scenario) {
  double pairs = 0;
  for (std::int64_t b = 0; b < scenario.shape.batch; ++b) {
    const auto [queries, keys] = span_of(scenario, b);
    pairs += queries * keys - (scenario.causal ? queries * (queries - 1) / 2 : 0);
  }
  return pairs * static_cast<double>(4 * scenario.shape.head_size * scenario.shape.heads);
}

double bytes(const Scenario& scenario) {
  const Shape& shape = scenario.shape;
  const std::int64_t q_row = row_size(query_type(scenario), shape.head_size);
  const std::int64_t kv_row = row_size(scenario.dtype, shape.head_size);
  double total = 0;
  for (std::int64_t b = 0; b < shape.batch; ++b) {
    const auto [queries, keys] = span_of(scenario, b);
    total += queries * static_cast<double>(2 * shape.heads * q_row);
    total += keys * static_cast<double>(2 * shape.kv_heads * kv_row);
  }
  return total;
}

}  // namespace hostattn::bench

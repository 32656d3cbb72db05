// Each precision's error on kinds of data that real models have, as a Markdown table: `./dev bench errors`.
#include <hostattn/hostattn.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace hostattn::bench {
namespace {

constexpr std::size_t kQueries = 256;
constexpr std::size_t kKeys = 1024;
constexpr std::size_t kChannels = 128;

// Standard normal at first.
struct Data {
  std::vector<float> q = normal(kQueries), k = normal(kKeys), v = normal(kKeys);

  static std::vector<float> normal(std::size_t tokens) {
    static std::minstd_rand random;
    std::normal_distribution<float> distribution;
    std::vector<float> values(tokens * kChannels);
    for (float& value : values) value = distribution(random);
    return values;
  }
};

void scale_channel(std::vector<float>& rows, float factor) {
  for (std::size_t i = 0; i < rows.size(); i += kChannels) rows[i] *= factor;
}

// Key 0 scores 8 higher than the others, which gives it about two thirds of the weight.
void add_sink(Data& data, float value_factor) {
  for (std::size_t i = 0; i < data.q.size(); i += kChannels) data.q[i] = 4;
  scale_channel(data.k, 0);
  data.k[0] = 2 * std::sqrt(float{kChannels});
  for (std::size_t c = 0; c < kChannels; ++c) data.v[c] *= value_factor;
}

std::vector<float> attend(const Data& data, Precision precision) {
  std::vector<float> out(data.q.size());
  Options options;
  options.precision = precision;
  const Extents queries{1, 1, kQueries, kChannels}, keys{1, 1, kKeys, kChannels};
  const Status status = attention(bnsd(data.q.data(), queries), bnsd(data.k.data(), keys), bnsd(data.v.data(), keys),
                                  bnsd(out.data(), queries), mask::None{}, options);
  if (status.ok()) return out;
  std::puts(status.message());
  std::exit(EXIT_FAILURE);
}

// Relative L2, against f32.
void report(const char* name, void (*change)(Data&)) {
  Data data;
  change(data);
  const std::vector<float> exact = attend(data, Precision::f32);
  std::printf("| %s |", name);
  for (const Precision precision : {Precision::f16, Precision::bf16, Precision::int8}) {
    const std::vector<float> out = attend(data, precision);
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < out.size(); ++i) {
      error += std::pow(out[i] - exact[i], 2);
      norm += std::pow(exact[i], 2);
    }
    std::printf(" %.1e |", std::sqrt(error / norm));
  }
  std::puts("");
}

void report_all() {
  std::printf("| Data, on %s | f16 | bf16 | int8 |\n|---|--:|--:|--:|\n", isa_name());
  report("Normal", [](Data&) {});
  report("Scores 8 times as large", [](Data& data) {
    for (float& value : data.q) value *= 8;
  });
  report("One channel of K 30 times as large, and as much smaller in Q", [](Data& data) {
    scale_channel(data.k, 30);
    scale_channel(data.q, 1.0F / 30);
  });
  report("K with a mean of 10 in every channel", [](Data& data) {
    for (float& value : data.k) value += 10;
  });
  report("One channel of V 30 times as large", [](Data& data) { scale_channel(data.v, 30); });
  report("An attention sink whose value is a hundredth of the others'", [](Data& data) { add_sink(data, 0.01F); });
  report("An attention sink with an ordinary value", [](Data& data) { add_sink(data, 1); });
}

}  // namespace
}  // namespace hostattn::bench

int main() { hostattn::bench::report_all(); }

// Looks for cliffs among the query lengths 1 to 128: `./dev bench sweep [--all] [part of a name...]`.
// It prints GFLOP/s at some lengths (at each, with --all), and two measures that are 1 for a smooth curve:
//   step       the most that one more query raises the time for each query
//   inversion  the most that a length is slower than some longer one
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "measure.hpp"

namespace hostattn::bench {
namespace {

constexpr std::size_t kLongest = 128;
constexpr std::size_t kShown[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128};

// Both are indexed by the query length.
struct Curve {
  std::vector<double> seconds = std::vector<double>(kLongest + 1);
  std::vector<double> gflops = seconds;
};

// Neighbours are timed moments apart, in several passes, so that a slow spell does not look like a cliff.
Curve measure(const Scenario& scenario) {
  constexpr int kPasses = 5;
  Runner runner(scenario);
  std::vector<std::vector<double>> samples(kLongest + 1);
  Curve curve;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (std::size_t length = kLongest; length > 0; --length) {
      runner.set_queries(static_cast<std::int64_t>(length));
      samples[length].push_back(seconds_per_call(runner, 0.003));
      curve.seconds[length] = median(samples[length]);
      curve.gflops[length] = flops(runner.scenario()) / curve.seconds[length] / 1e9;
    }
  }
  return curve;
}

template <class Measure>
void print_worst(Measure measure_at) {
  std::size_t worst = 1;
  for (std::size_t length = 2; length < kLongest; ++length) {
    if (measure_at(length) > measure_at(worst)) worst = length;
  }
  std::printf(" %.2f at %zu |", std::max(1.0, measure_at(worst)), worst);
}

void print_summary(const std::string& name, const Curve& curve) {
  std::printf("| %s |", name.c_str());
  for (const std::size_t length : kShown) std::printf(" %.0f |", curve.gflops[length]);
  const double* seconds = curve.seconds.data();
  const auto each = [&](std::size_t length) { return seconds[length] / static_cast<double>(length); };
  print_worst([&](std::size_t length) { return each(length + 1) / each(length); });
  print_worst([&](std::size_t length) {
    return seconds[length] / *std::min_element(seconds + length + 1, seconds + kLongest + 1);
  });
  std::printf("\n");
  std::fflush(stdout);
}

void print_header() {
  std::printf("| GFLOP/s over 2048 keys |");
  for (const std::size_t length : kShown) std::printf(" %zu |", length);
  std::printf(" Step | Inversion |\n|---|");
  for (std::size_t column = 0; column < std::size(kShown) + 2; ++column) std::printf("--:|");
  std::printf("\n");
}

void print_every_length(const std::vector<std::string>& names, const std::vector<Curve>& curves) {
  std::printf("\n| Queries |");
  for (const std::string& name : names) std::printf(" %s: us | GFLOP/s |", name.c_str());
  std::printf("\n|--:|");
  for (std::size_t column = 0; column < names.size(); ++column) std::printf("--:|--:|");
  for (std::size_t length = 1; length <= kLongest; ++length) {
    std::printf("\n| %zu |", length);
    for (const Curve& curve : curves) std::printf(" %.0f | %.0f |", 1e6 * curve.seconds[length], curve.gflops[length]);
  }
  std::printf("\n");
}

int sweep(std::vector<std::string> words) {
  const bool all = !words.empty() && words.front() == "--all";
  if (all) words.erase(words.begin());
  const struct {
    DType dtype;
    std::int64_t group;
    std::int64_t head_size;
  } kinds[] = {{DType::f16, 1, 72},  {DType::f16, 1, 80},   {DType::f16, 1, 96},  {DType::f16, 1, 128},
               {DType::f16, 3, 96},  {DType::f16, 4, 80},   {DType::f16, 4, 128}, {DType::f16, 7, 128},
               {DType::bf16, 1, 72}, {DType::bf16, 4, 128}, {DType::f32, 4, 128}, {DType::q8_0, 4, 128}};

  print_setting();
  print_header();
  std::vector<std::string> names;
  std::vector<Curve> curves;
  for (const auto& [dtype, group, head_size] : kinds) {
    const std::string name = name_of(dtype) + ("-group" + std::to_string(group)) + "-d" + std::to_string(head_size);
    if (!selected(name, words)) continue;
    names.push_back(name);
    curves.push_back(
        measure(causal_scenario({1, 4 * group, 4, kLongest, 2048, head_size}).with(&Scenario::dtype, dtype)));
    print_summary(name, curves.back());
  }
  if (all) print_every_length(names, curves);
  if (names.empty()) std::fprintf(stderr, "No sweep's name contains any of those words.\n");
  return names.empty() ? 1 : 0;
}

}  // namespace
}  // namespace hostattn::bench

int main(int argc, char** argv) { return hostattn::bench::sweep({argv + 1, argv + argc}); }

// What each feature costs, beside its target: `./dev bench ratios [part of a name...]`. The exit status is 1 on a miss.
// A machine's speed drifts, so the two sides of a ratio are timed in turn, and the ratio is the median over rounds.
#include <sys/resource.h>

#include <cstdio>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "measure.hpp"

namespace hostattn::bench {
namespace {

constexpr double kNoTarget = std::numeric_limits<double>::infinity();

struct Ratio {
  std::string name;
  Scenario subject;
  Scenario reference;
  double at_most;  ///< The subject's time over the reference's.
};

void add_layouts(std::vector<Ratio>& ratios) {
  const std::pair<const char*, Layout> layouts[] = {{"pages of 16", Layout::pages_of_16},
                                                    {"NZ pages of 16", Layout::nz_pages_of_16},
                                                    {"NZ", Layout::nz},
                                                    {"BSND", Layout::bsnd}};
  for (const auto& [name, layout] : layouts) {
    for (const char* shape : {"prefill-llama", "decode-gqa", "decode-mha"}) {
      const Scenario& plain = workload(shape);
      ratios.push_back({std::string(name) + " / BNSD, " + shape, plain.with(&Scenario::layout, layout), plain, 1.15});
    }
  }
}

void add_baselines(std::vector<Ratio>& ratios) {
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512, Isa::neon}) {  // The others add only bf16 to these.
    if (!isa_available(isa)) continue;
    for (const Shape& shape : {Shape{1, 32, 8, 512, 512, 128}, Shape{1, 4, 1, 8192, 8192, 128}}) {
      const Scenario fused = causal_scenario(shape).with(&Scenario::dtype, DType::f32).with(&Scenario::isa, isa);
      ratios.push_back({"fused / Eigen baseline, f32, " + std::to_string(shape.keys) + " tokens, " + isa_name(isa),
                        fused, fused.with(&Scenario::path, Path::baseline), 1});
    }
  }
}

Scenario long_cache(std::int64_t keys) { return causal_scenario({1, 8, 2, 64, keys, 128}); }

std::vector<Ratio> all_ratios() {
  const Scenario& prefill = workload("prefill-llama");
  const Scenario& gqa = workload("decode-gqa");
  const Scenario& mha = workload("decode-mha");
  const Scenario dense = prefill.with(&Scenario::path, Path::dense_operator);
  const Scenario chunk = causal_scenario({1, 32, 8, 512, 4096, 128});
  const Scenario long_prompt = causal_scenario({1, 8, 2, 8192, 8192, 128});
  std::vector<Ratio> ratios{
      {"operator, dense mask of -inf / causal, prefill-llama",
       dense.with(&Scenario::hidden, -std::numeric_limits<float>::infinity()), prefill, 1.15},
      {"operator, dense mask of -10000 / causal, prefill-llama", dense.with(&Scenario::hidden, -1e4F), prefill, 1.15},
      {"Q8_0 / f16, prefill-llama", prefill.with(&Scenario::dtype, DType::q8_0), prefill, 1.25},
      {"Q8_0 / f16, 512 queries over 4096 keys", chunk.with(&Scenario::dtype, DType::q8_0), chunk, 1.25},
      {"Q8_0 / f16, decode-mha", mha.with(&Scenario::dtype, DType::q8_0), mha, 1 / 1.4},
      {"window of 512 / causal, 8192 tokens", long_prompt.with(&Scenario::window_left, 511), long_prompt, 0.2},
      {"softcap / plain, prefill-llama", prefill.with(&Scenario::softcap, 50.0F), prefill, 1.25},
      {"softcap / plain, decode-gqa", gqa.with(&Scenario::softcap, 50.0F), gqa, 1.25},
      {"327,680 keys / 32,768 keys, 64 queries", long_cache(327680), long_cache(32768), 12},
  };
  for (const Scenario& plain : {prefill, gqa, mha, workload("decode-mqa")}) {
    ratios.push_back(
        {"reproducible / plain, " + plain.name, plain.with(&Scenario::reproducible, true), plain, kNoTarget});
  }
  add_layouts(ratios);
  add_baselines(ratios);
  return ratios;
}

// Prints the row's last two cells, and returns whether the target holds.
bool print_verdict(double value, double at_most) {
  if (at_most == kNoTarget) {
    std::printf(" | |\n");
  } else {
    std::printf(" %.3g | %s |\n", at_most, value <= at_most ? "holds" : "MISSED");
  }
  std::fflush(stdout);
  return value <= at_most;
}

bool report(const Ratio& ratio) {
  constexpr std::size_t kRounds = 11;
  constexpr double kSecondsPerTurn = 0.06;
  Runner runners[] = {Runner(ratio.subject), Runner(ratio.reference)};
  for (Runner& runner : runners) seconds_per_call(runner, kSecondsPerTurn);

  std::vector<double> times[2];
  std::vector<double> quotients;
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (const std::size_t side : {round % 2, 1 - round % 2}) {
      times[side].push_back(seconds_per_call(runners[side], kSecondsPerTurn));
    }
    quotients.push_back(times[0].back() / times[1].back());
  }
  std::printf("| %s | %.2f / %.2f | %.2f |", ratio.name.c_str(), 1e3 * median(times[0]), 1e3 * median(times[1]),
              median(quotients));
  return print_verdict(median(quotients), ratio.at_most);
}

double peak_resident_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  usage.ru_maxrss /= 1024;  // It counts bytes, where others count KiB.
#endif
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

// The peak never falls, so this must run before anything larger has.
bool report_memory(const std::string& name) {
  Runner runner(long_cache(327680));
  const double before = peak_resident_mib();
  runner.run();
  const double growth = peak_resident_mib() - before;
  std::printf("| %s | | %.2f |", name.c_str(), growth);
  return print_verdict(growth, 16);
}

int report_all(const std::vector<std::string>& words) {
  print_setting();
  std::printf("| Comparison | ms | Result | At most | |\n|---|--:|--:|--:|---|\n");
  std::vector<bool> held;
  const std::string memory = "MiB of peak memory beyond the tensors, 327,680 keys, 64 queries";
  if (selected(memory, words)) held.push_back(report_memory(memory));
  for (const Ratio& ratio : all_ratios()) {
    if (selected(ratio.name, words)) held.push_back(report(ratio));
  }
  if (held.empty()) std::fprintf(stderr, "No comparison's name contains any of those words.\n");
  return held.empty() || std::count(held.begin(), held.end(), false) > 0 ? 1 : 0;
}

}  // namespace
}  // namespace hostattn::bench

int main(int argc, char** argv) { return hostattn::bench::report_all({argv + 1, argv + argc}); }

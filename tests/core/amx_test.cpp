// The AMX kernels leave the calling thread's tile configuration as they found it. ggml loads its own once per thread.
#include <core/harness/back_end.hpp>
#include <hostattn/isa.hpp>

#include <algorithm>
#include <cstdint>

#if defined(HOSTATTN_HAS_AMX)

namespace hostattn::test {
namespace {

using TileConfig = BackEnd;
INSTANTIATE_TEST_SUITE_P(, TileConfig, testing::Values(Target{Isa::amx, true}, Target{Isa::amx, true, Precision::int8}),
                         testing::PrintToStringParamName());

// Gives tile register 0 eight rows of eight bytes. It is square, since Bochs 3.0 swaps the two in saving and restoring.
void load_hosts_config() {
  alignas(64) std::uint8_t config[64] = {1};
  config[16] = 8;
  config[48] = 8;
  __asm__ volatile("ldtilecfg %0" : : "m"(config));
}

// The bytes that storing tile register 0 writes. Without a configuration, it faults.
std::ptrdiff_t bytes_in_first_tile() {
  std::vector<std::uint8_t> memory(1024, 1);
  __asm__ volatile("tilezero %%tmm0\n\ttilestored %%tmm0, (%0,%1,1)"
                   :
                   : "r"(memory.data()), "r"(std::int64_t{64})
                   : "memory");
  return std::count(memory.begin(), memory.end(), 0);
}

TEST_P(TileConfig, IsLeftAsItWasFound) {
  Scenario scenario = random_data({{70, 20}});
  scenario.head_size = 16;
  load_hosts_config();
  check(scenario);
  EXPECT_EQ(bytes_in_first_tile(), 8 * 8);
  __asm__ volatile("tilerelease");
  check(scenario);
}

}  // namespace
}  // namespace hostattn::test

#endif

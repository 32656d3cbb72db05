// Writes the same tokens into each cache format of release 0.1, and prints a hash of each cache's bytes.
// cache_formats.txt is what it printed with that release.
#include <hostattn/hostattn.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace ha = hostattn;

namespace {

constexpr std::int64_t kBatch = 2, kHeads = 3, kTokens = 13, kCapacity = 16, kChannels = 64;
constexpr std::int32_t kNewLens[] = {13, 5};
constexpr std::int32_t kKvLens[] = {15, 9};

// Rows of many magnitudes, down to f16's subnormals, with a row of zeros and one of halves, which round by ties.
std::vector<float> make_tokens() {
  std::vector<float> tokens(kBatch * kHeads * kTokens * kChannels);
  std::uint32_t state = 1;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    state = state * 1664525U + 1013904223U;
    const int row = static_cast<int>(i / kChannels);
    tokens[i] = std::ldexp(static_cast<float>(static_cast<int>(state >> 8) - (1 << 23)), row % 32 - 40);
    if (row == 1) tokens[i] = 0;
    if (row == 2) tokens[i] = i % 32 == 0 ? 127 : static_cast<float>(i % 64) - 31.5F;
  }
  return tokens;
}

// `write` fills a cache that starts as a known pattern, so that what it must leave alone is hashed too.
template <class T, class Write>
void print_hash(const char* layout, Write write) {
  std::vector<T> cache(kBatch * kHeads * kCapacity * kChannels);
  std::memset(static_cast<void*>(cache.data()), 0x11, cache.size() * sizeof(T));
  const ha::Status status = write(cache.data());
  std::uint64_t hash = 14695981039346656037U;  // FNV-1a
  const auto* bytes = reinterpret_cast<const unsigned char*>(cache.data());
  for (std::size_t i = 0; i < cache.size() * sizeof(T); ++i) hash = (hash ^ bytes[i]) * 1099511628211U;
  std::printf("%s %s %016llx\n", ha::name_of(ha::dtype_of<T>), layout, static_cast<unsigned long long>(hash));
  if (status.ok()) return;
  std::puts(status.message());
  std::exit(EXIT_FAILURE);
}

template <class T>
void print_layouts(const std::vector<float>& data) {
  const auto tokens = ha::bnsd(data.data(), {kBatch, kHeads, kTokens, kChannels});
  const auto append = [&](const ha::MutableCache& cache) { return ha::append_kv(tokens, cache, {kNewLens, kKvLens}); };
  const std::int32_t entries[] = {3, 0, 1, 2};
  const ha::PageTable table{entries, 2};
  const ha::Extents whole{kBatch, kHeads, kCapacity, kChannels};
  const ha::Extents pages{2 * kBatch, kHeads, kCapacity / 2, kChannels};

  print_hash<T>("BNSD", [&](T* cache) { return append(ha::bnsd(cache, whole)); });
  print_hash<T>("BSND", [&](T* cache) { return append(ha::bsnd(cache, {kBatch, kCapacity, kHeads, kChannels})); });
  print_hash<T>("paged", [&](T* cache) { return append(ha::paged(ha::bnsd(cache, pages), table)); });
  print_hash<T>("packed", [&](T* cache) {
    return ha::append_kv(tokens, ha::packed(cache, {kBatch * kCapacity, kHeads, kChannels}), {kNewLens, kNewLens});
  });
  print_hash<T>("list", [&](T* cache) {
    const ha::Extents one{1, kHeads, kCapacity, kChannels};
    const ha::TensorView<T> views[] = {ha::bnsd(cache + ha::bnsd(cache, whole).strides[0], one), ha::bnsd(cache, one)};
    return append(ha::list(views, 2));
  });
  print_hash<T>("converted", [&](T* cache) { return ha::convert(tokens, ha::bnsd(cache, tokens.shape)); });
  if (ha::dtype_of<T> == ha::DType::q8_0) return;
  print_hash<T>("NZ", [&](T* cache) { return append(ha::nz(cache, whole)); });
  print_hash<T>("paged-NZ", [&](T* cache) { return append(ha::paged(ha::nz(cache, pages), table)); });
}

}  // namespace

int main() {
  const std::vector<float> tokens = make_tokens();
  print_layouts<float>(tokens);
  print_layouts<ha::f16>(tokens);
  print_layouts<ha::bf16>(tokens);
  print_layouts<ha::q8_0>(tokens);
}

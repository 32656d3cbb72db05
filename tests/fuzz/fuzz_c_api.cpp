// Any call of the C interface's attention or append is refused with nothing written, or gives the right result.
#include <c/c_case.hpp>
#include <fuzz/draws.hpp>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <tuple>
#include <utility>

namespace hostattn::test {
namespace {

using Index = std::int64_t;
using Lengths = std::vector<std::int32_t>;

Storage draw_storage(Draws& draw, Index channels, bool is_cache) {
  if (is_cache && channels % 32 == 0 && draw.one_in(3)) return {DType::q8_0, draw.pick({Layout::bnsd, Layout::bsnd})};
  const Layout blocked = channels % 16 == 0 ? Layout::nz : Layout::bnsd;
  return {DType{draw.between(0, 2)},
          draw.pick({Layout::bnsd, Layout::bsnd, blocked, Layout::padded, Layout::scattered})};
}

Tensor draw_tensor(Draws& draw, const Extents& shape, std::uint64_t seed, bool is_cache = false) {
  return drawn(shape, seed, draw_storage(draw, shape[kChannelAxis], is_cache));
}

Index draw_channels(Draws& draw, bool few) {
  if (few) return draw.between(1, 4);
  return draw.one_in(2) ? 16 * draw.between(1, 4) : draw.between(1, 40);
}

Index longest(const Lengths& lengths) { return *std::max_element(lengths.begin(), lengths.end()); }
Index sum(const Lengths& lengths) { return std::accumulate(lengths.begin(), lengths.end(), Index{0}); }

void draw_scores(Draws& draw, CCase& c, Index heads) {
  hostattn_args& options = c.options;
  options.scale = draw.pick({NAN, 0.125F, 0.0F, -0.0625F});
  options.softcap = draw.pick({0.0F, 0.0F, 1.0F, 30.0F});
  options.causal = draw.between(0, 1);
  options.alignment = draw.between(0, 1);
  if (draw.one_in(3)) options.window_left = draw.one_in(8) ? INT32_MAX : draw.between(0, 100);
  if (draw.one_in(3)) options.window_right = draw.one_in(8) ? INT32_MAX : draw.between(0, 100);
  if (draw.one_in(4)) options.chunk = draw.one_in(8) ? INT64_MAX : draw.between(1, 100);
  options.reproducible = draw.one_in(4);
  options.high_precision = draw.one_in(4);
  if (draw.one_in(3))
    std::generate_n(std::back_inserter(c.slopes), heads, [&] { return draw.pick({0.03F, 0.0F, -0.01F}); });
  if (draw.one_in(3))
    std::generate_n(std::back_inserter(c.sinks), heads, [&] { return draw.pick({1.0F, -INFINITY, 8.0F}); });
}

Tensor draw_mask(Draws& draw, Extents shape) {
  for (const Axis axis : {kBatchAxis, kHeadAxis, kTokenAxis}) shape[axis] = draw.one_in(2) ? shape[axis] : 1;
  shape[kChannelAxis] += draw.one_in(2) ? 16 - shape[kChannelAxis] % 16 : 1;
  Storage storage = draw_storage(draw, shape[kChannelAxis], false);
  const bool boolean = draw.one_in(2);
  if (boolean) storage.dtype = DType::boolean;
  const float threshold = draw.pick({-1.0F, 1.0F, -9.0F});
  const Index first_visible = Index{draw.between(0, 1)} * draw.between(0, 130);
  Tensor mask(shape, storage);
  mask.fill([&, values = normal(4)](const At& at) {
    const bool hidden = values(at) < threshold || at.channel < first_visible;
    if (boolean) return hidden ? 0.0F : 1.0F;
    return hidden ? -INFINITY : values(at);
  });
  return mask;
}

// May add a page table. It returns the batch and token extents of the caches.
std::pair<Index, Index> draw_cache_extents(Draws& draw, CCase& c) {
  const auto batch = static_cast<Index>(c.kv_lens.size());
  const Index capacity = longest(c.kv_lens);
  if (draw.one_in(3)) {
    const Index page_size = draw.between(1, 33);
    c.options.max_pages = capacity / page_size + 1;
    c.page_table.resize(static_cast<std::size_t>(batch * c.options.max_pages));
    std::iota(c.page_table.rbegin(), c.page_table.rend(), 0);
    return {batch * c.options.max_pages, page_size};
  }
  return {batch, capacity + draw.between(0, 1)};
}

CCase draw_case(Draws& draw) {
  CCase c;
  const bool long_cache = draw.one_in(32);
  const Index batch = draw.between(1, 3);
  const Index kv_heads = draw.between(1, 2);
  const Index heads = kv_heads * draw.pick({1, 2, 3, 7});
  for (Index b = 0; b < batch; ++b) {
    c.q_lens.push_back(draw.between(0, draw.pick({2, 6, long_cache ? 2 : 50})));
    c.kv_lens.push_back(draw.between(0, long_cache ? 2200 : draw.pick({8, 200})));
  }
  const bool packed = draw.one_in(3);
  auto [cache_batch, capacity] = draw_cache_extents(draw, c);
  c.options.packed_batch = packed ? batch : 0;
  c.options.packed_kv = packed && c.page_table.empty() && draw.one_in(2);
  if (c.options.packed_kv != 0) std::tie(cache_batch, capacity) = std::pair(1, sum(c.kv_lens));

  const Index head_size = draw_channels(draw, long_cache);
  const Index value_size = draw_channels(draw, long_cache);
  const Index queries = packed ? sum(c.q_lens) : longest(c.q_lens) + draw.between(0, 1);
  c.q = draw_tensor(draw, {packed ? 1 : batch, heads, queries, head_size}, 1);
  c.k = draw_tensor(draw, {cache_batch, kv_heads, capacity, head_size}, 2, true);
  c.v = draw_tensor(draw, {cache_batch, kv_heads, capacity, value_size}, 3, true);
  c.out = Tensor({packed ? 1 : batch, heads, queries, value_size}, draw_storage(draw, value_size, false));
  if (draw.one_in(3)) c.mask = draw_mask(draw, {batch, heads, queries + 1, std::max(capacity, longest(c.kv_lens))});
  if (!packed && draw.one_in(4)) c.q_lens.clear();
  if (c.page_table.empty() && c.options.packed_kv == 0 && draw.one_in(4)) c.kv_lens.clear();
  c.wants_lse = draw.one_in(2);
  draw_scores(draw, c, heads);
  return c;
}

// Damage that the memory follows, so the call may well be valid still.
void damage_case(Draws& draw, CCase& c) {
  Lengths& array = *draw.pick({&c.q_lens, &c.kv_lens, &c.page_table});
  Tensor& tensor = *draw.pick({&c.k, &c.v, &c.out, c.mask ? &*c.mask : &c.out});
  Extents shape = tensor.view().shape;
  Index& extent = shape[static_cast<std::size_t>(draw.between(0, 3))];
  const std::int32_t value = draw.pick({-2, -1, 0, 1, 2, INT32_MAX, INT32_MIN});
  switch (draw.between(0, 4)) {
    case 0:
      extent = draw.pick<Index>({0, 1, extent + 1, extent / 2});
      tensor = draw_tensor(draw, shape, 5);
      break;
    case 1:
      if (array.empty()) break;
      if (std::int32_t& entry = array[static_cast<std::size_t>(draw.between(0, 255)) % array.size()]; draw.one_in(2)) {
        entry = value;
      } else {
        entry = entry % 4096 + draw.between(-2, 40);
      }
      break;
    case 2: array.clear(); break;
    case 3:
      *draw.pick({&c.options.alignment, &c.options.window_left, &c.options.window_right, &c.options.packed_kv}) = value;
      break;
    default:
      *draw.pick({&c.options.scale, &c.options.softcap, c.sinks.empty() ? &c.options.softcap : c.sinks.data()}) =
          draw.pick({INFINITY, NAN, -INFINITY, -0.125F});
  }
}

// Damage to a description alone. It is refused, unless it is to something that nothing depends on.
void damage_tensor(Draws& draw, hostattn_tensor& tensor) {
  const std::int32_t axis = draw.between(0, 3);
  switch (draw.between(0, 4)) {
    case 0: tensor.shape[axis] = draw.absurd(); break;
    case 1: tensor.stride[axis] = draw.pick<Index>({INT64_MIN, INT64_MAX, Index{1} << 49, -(Index{1} << 62)}); break;
    case 2: tensor.dtype = draw.pick({-1, 14, INT32_MAX}); break;
    case 3: tensor.format = draw.pick({-1, 2}); break;
    default: tensor.data = nullptr;
  }
}

void damage_args(Draws& draw, hostattn_args& args) {
  switch (draw.between(0, 5)) {
    case 0: *draw.pick({&args.max_pages, &args.packed_batch}) = draw.absurd(); break;
    case 1: args.struct_size = draw.pick<std::size_t>({0, 7, sizeof args - 1, SIZE_MAX}); break;
    case 2: args.threads = draw.pick({-1, INT32_MAX}); break;
    default: damage_tensor(draw, *draw.pick({&args.q, &args.k, &args.v, &args.out, &args.mask}));
  }
}

void fuzz_attention(Draws& draw, std::int32_t blows) {
  const Route route{draw.between(0, 5)};
  const std::int32_t workers = draw.between(1, 3);
  CCase c = draw_case(draw);
  c.options.threads = route <= Route::job ? workers : 1;
  const std::int32_t blows_to_case = draw.between(0, blows);
  for (std::int32_t blow = 0; blow < blows_to_case; ++blow) damage_case(draw, c);
  hostattn_args args = c.args();
  for (std::int32_t blow = blows_to_case; blow < blows; ++blow) damage_args(draw, args);
  if (args.mask.data == nullptr) c.mask.reset();

  const bool supported = hostattn_supports(&args) == HOSTATTN_OK;
  const bool accepted = run_by(route, args, workers) == HOSTATTN_OK;
  tally(accepted);
  if (!accepted) {
    require(blows != 0, "a valid call was refused", hostattn_last_error());
    require(c.untouched(), "a refusal wrote something", hostattn_last_error());
    return;
  }
  // Values stay below about 5, and bf16 may round both the weights and the output. Scores stay below about 100.
  const bool all_f32 = args.out.dtype == HOSTATTN_F32 && args.q.dtype != HOSTATTN_BF16;
  const Deviation deviation = c.deviation();
  require(supported, "a call was accepted but not supported", hostattn_last_error());
  require(deviation.largest <= (all_f32 ? 1e-4 : 1.0 / 25), "the output is wrong", "");
  require(deviation.largest_of_lse <= (args.q.dtype != HOSTATTN_BF16 ? 1e-4 : 1.0 / 128), "the LSE is wrong", "");
}

// Appends q to k. The tokens are small whole numbers, which every floating-point type holds exactly.
void fuzz_append(Draws& draw, std::int32_t blows) {
  CCase c;
  const Index batch = draw.between(1, 3);
  for (Index b = 0; b < batch; ++b) {
    c.q_lens.push_back(draw.between(0, 20));
    c.kv_lens.push_back(c.q_lens.back() + draw.between(0, 20));
  }
  const bool packed = draw.one_in(2);
  const auto [cache_batch, capacity] = draw_cache_extents(draw, c);
  const Index channels = draw_channels(draw, false);
  c.q = Tensor({packed ? 1 : batch, 2, packed ? sum(c.q_lens) : longest(c.q_lens), channels},
               draw_storage(draw, channels, false));
  c.q.fill([values = normal(1)](const At& at) { return std::round(16 * values(at)); });
  c.k = Tensor({cache_batch, 2, capacity, channels}, draw_storage(draw, channels, false));
  c.v = c.out = Tensor({1, 1, 1, 1});
  const std::int32_t blows_to_case = draw.between(0, blows);
  for (std::int32_t blow = 0; blow < blows_to_case; ++blow) damage_case(draw, c);
  c.k.buffer().poison();

  const hostattn_args all = c.args();
  hostattn_append_args args{
      sizeof args, all.q, all.k, {}, {}, all.q_lens, all.kv_lens, all.page_table, all.max_pages, packed ? batch : 0};
  for (std::int32_t blow = blows_to_case; blow < blows; ++blow)
    damage_tensor(draw, *draw.pick({&args.k, &args.k_cache}));
  const bool accepted = hostattn_append_kv(&args) == HOSTATTN_OK;
  tally(accepted);
  require(accepted || blows != 0, "a valid append was refused", hostattn_last_error());

  const Extents& source = c.q.view().shape;
  const Index page_size = c.k.view().shape[kTokenAxis];
  for (Index b = 0, start = 0; accepted && b < batch && !(packed && source[kTokenAxis] == 0); ++b) {
    const Index count = args.new_lens != nullptr ? args.new_lens[b] : source[kTokenAxis];
    const Index first = args.kv_lens != nullptr ? args.kv_lens[b] - count : 0;
    for_each_place({1, 2, count, channels}, [&](const At& at) {
      At to{b, at.head, first + at.token, at.channel};
      if (args.page_table != nullptr)
        to = {args.page_table[b * args.max_pages + to.token / page_size], at.head, to.token % page_size, at.channel};
      require(c.k.get(to) == c.q.get({packed ? 0 : b, at.head, start + at.token, at.channel}), "a token is wrong", "");
      if (at.channel + 1 == channels) c.k.set_row(to.batch, to.head, to.token, [](Index) { return NAN; });
    });
    start += packed ? count : 0;
  }
  for_each_place(c.k.view().shape, [&](const At& at) {
    require(std::isnan(c.k.get(at)), "an append wrote where it should not", hostattn_last_error());
  });
}

}  // namespace
}  // namespace hostattn::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  hostattn::test::Draws draw(bytes, size);
  const std::int32_t blows = draw.pick({0, 1, 1, 2, 3});
  (draw.one_in(5) ? hostattn::test::fuzz_append : hostattn::test::fuzz_attention)(draw, blows);
  return 0;
}

// What the fuzzers of the C interface share: drawing tensors, and damaging their descriptions.
#pragma once

#include <hostattn/c_api.h>
#include <fuzz/draws.hpp>
#include <support/tensor.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace hostattn::test {

using Index = std::int64_t;
using Lengths = std::vector<std::int32_t>;

inline Index longest(const Lengths& lengths) { return *std::max_element(lengths.begin(), lengths.end()); }
inline Index sum(const Lengths& lengths) { return std::accumulate(lengths.begin(), lengths.end(), Index{0}); }

inline Index draw_channels(Draws& draw) { return draw.one_in(2) ? 16 * draw.between(1, 4) : draw.between(1, 40); }

inline Storage draw_storage(Draws& draw, Index channels, bool is_cache) {
  const auto one_of = [&](const auto& types) {
    return types[static_cast<std::size_t>(draw.between(0, static_cast<std::int32_t>(types.size()) - 1))];
  };
  if (is_cache && channels % 32 == 0 && !draw.one_in(3)) {
    return {one_of(kBlockTypes), draw.pick({Layout::bnsd, Layout::bsnd, Layout::scattered})};
  }
  const Layout blocked = channels % 16 == 0 ? Layout::nz : Layout::bnsd;
  return {is_cache && draw.one_in(2) ? one_of(kByteTypes) : DType{draw.between(0, 2)},
          draw.pick({Layout::bnsd, Layout::bsnd, blocked, Layout::padded, Layout::scattered, Layout::transposed})};
}

/// Valid scales for a one-byte tensor of this shape, that suit standard normal values.
inline GuardedTensor draw_scales(Draws& draw, Extents shape) {
  shape[draw.pick({kTokenAxis, kChannelAxis})] = 1;
  for (Index& extent : shape) extent = draw.one_in(3) ? 1 : extent;
  GuardedTensor scales(shape, {DType::f32, draw.pick({Layout::bnsd, Layout::bsnd, Layout::scattered})});
  scales.fill([values = normal(6)](const At& at) { return 0.03F + 0.02F * std::abs(values(at)); });
  return scales;
}

inline float broadcast_get(const GuardedTensor& tensor, const At& at) {
  const Extents& shape = tensor.view().shape;
  return tensor.get({at.batch % shape[0], at.head % shape[1], at.token % shape[2], at.channel % shape[3]});
}

/// Damage to a description alone. It is refused, unless it is to something that nothing depends on.
inline void damage_tensor(Draws& draw, hostattn_tensor& tensor) {
  const std::int32_t axis = draw.between(0, 3);
  switch (draw.between(0, 4)) {
    case 0: tensor.shape[axis] = draw.absurd(); break;
    case 1: tensor.stride[axis] = draw.pick<Index>({INT64_MIN, INT64_MAX, Index{1} << 49, -(Index{1} << 62)}); break;
    case 2: tensor.dtype = draw.pick({-1, 14, INT32_MAX}); break;
    case 3: tensor.format = draw.pick({-1, 2}); break;
    default: tensor.data = nullptr;
  }
}

}  // namespace hostattn::test

// The online softmax of a panel over one tile, with integer weights.
//
// Each key's scale of V is folded into its weight, by adding its logarithm to the score: QK leaves the exponents
// t = score * log2(e) + log2(largest |v|). The tile's largest t then gives the largest weight before any is computed,
// so 8-bit weights take one pass. It also keeps an attention sink, whose value is tiny, from using up their range.
// A row's `row_max` is its largest t so far.

// Beyond this, an exponent has too few digits left for V's scale, and the row is left to the f32 kernel.
inline constexpr float kLargestExponent = 1024;

// Turns edited scores into exponents, as QK does for the others, and takes them into the tile's maximum.
inline void scores_to_exponents(const PanelTile& work, KeyRange indices, Index lanes) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    const Vec to_exponent = load(work.panel.state->to_exponent + lane);
    for (Index j = indices.begin; j < indices.end; ++j) {
      float* scores = work.scores.data + j * kPanelRows + lane;
      const Vec exponent = multiply_add(load(scores), to_exponent, splat(work.tile->v_log2[j]));
      // A finite score must not overflow into a hidden one.
      store(scores, select(differ(load(scores), splat(kHidden)), max(splat(kLowest), exponent), exponent));
    }
  }
  find_tile_max(work, indices, lanes);
}

// Rounds kSoftmaxKeys weights times `factor`, and stores them as words. Returns where the next words go.
template <class Packer>
HOSTATTN_INLINE float* store_codes(const Vec (&weights)[kSoftmaxKeys], Vec factor, float* words) {
  Ints codes[kSoftmaxKeys];
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSoftmaxKeys; ++i) codes[i] = Packer::quantise(weights[i], factor);
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSoftmaxKeys; i += Packer::kPack, words += kPanelRows)
    store(words, Packer::to_words(codes + i));
  return words;
}

// The weights 2^(t - tile_max) go from 0 to 1, and a row's codes are those times a factor: the largest at which they
// fit their type, and their sum times the largest code of V fits 31 bits. Only 16 bits can reach the second limit,
// which takes a second pass.
template <class Packer>
void integer_softmax(const PanelTile& work, Index lanes) {
  constexpr float kLargestSum = 2.14e9F / Packer::kTopValue;  // leaves room for every weight of a tile to round up
  constexpr bool kMayOverflow = prefill_tile(Packer::kPack) * Packer::kTopWeight > kLargestSum;
  const KeyRange indices = work.indices;
  const float* v_inverse = work.tile->v_inverse;
  PanelState& state = *work.panel.state;
  alignas(kCacheLine) float factors[kPanelRows];
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    float* words = scores + indices.begin / Packer::kPack * kPanelRows;
    const Vec tile_max = load(work.factors->tile_max + lane);
    Vec factor = splat(Packer::kTopWeight);
    Vec sums[] = {zeros(), zeros()};  // of the weights without V's scale
    Vec mass = zeros();               // and with it
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) weights[i] = load(scores + (j + i) * kPanelRows) - tile_max;
      exp2_nonpositive(weights, Packer::kExp2);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) {
        sums[i % 2] = multiply_add(weights[i], splat(v_inverse[j + i]), sums[i % 2]);
        if constexpr (kMayOverflow) store(scores + (j + i) * kPanelRows, weights[i]);
      }
      if constexpr (kMayOverflow) mass = mass + sum_of(weights);
      if constexpr (!kMayOverflow) words = store_codes<Packer>(weights, factor, words);
    }
    if constexpr (kMayOverflow) factor = min(factor, splat(kLargestSum) / mass);
    store(factors + lane, factor);

    const Vec row_max = max(load(state.row_max + lane), tile_max);
    Vec shrink[] = {load(state.row_max + lane) - row_max, tile_max - row_max};  // the earlier tiles, and this one
    exp2_nonpositive(shrink, kExp2Degree5);
    store(work.factors->rescale + lane, shrink[0]);
    store(work.factors->step + lane, shrink[1] / (factor * splat(Packer::kTopValue)));
    store(state.row_sum + lane, multiply_add(load(state.row_sum + lane), shrink[0], (sums[0] + sums[1]) * shrink[1]));
    store(state.row_max + lane, row_max);
  }

  for (Index lane = 0; lane < lanes && kMayOverflow; lane += kLanes) {
    float* scores = work.scores.data + lane;
    float* words = scores + indices.begin / Packer::kPack * kPanelRows;
    const Vec factor = load(factors + lane);
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) weights[i] = load(scores + (j + i) * kPanelRows);
      words = store_codes<Packer>(weights, factor, words);
    }
  }
}

// Turns the maxima and sums of a vector of rows into those of a RowState.
inline void settle_integer_rows(PanelState& state, Index lane) {
  const Vec row_max = load(state.row_max + lane);
  const Vec sum = load(state.row_sum + lane);
  const Vec checked = select(less(magnitude(row_max), splat(kLargestExponent)), sum, splat(kNan));
  store(state.row_sum + lane, select(differ(sum, zeros()), checked, sum));
  store(state.row_max + lane, row_max * splat(1 / kLog2OfE));
}

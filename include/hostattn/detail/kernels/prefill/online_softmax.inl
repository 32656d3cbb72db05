// The online softmax of a panel over one tile. It turns the scores into weights, in place, as words of the compute
// type, and moves each row's maximum and sum on. The sum is of the weights before they are rounded.

// The keys that a loop takes at once. Sums run over such groups in order, so hidden keys before or after a row's own
// add exact zeros and leave its bits alone.
inline constexpr Index kSoftmaxKeys = kBlockHeight == 8 ? 8 : 4;

// Both are trees, to keep their chains of dependence short.
template <Index kCount = kSoftmaxKeys>
HOSTATTN_INLINE Vec sum_of(const Vec* x) {
  if constexpr (kCount > 1) return sum_of<kCount / 2>(x) + sum_of<kCount / 2>(x + kCount / 2);
  return x[0];
}

template <Index kCount = kSoftmaxKeys>
HOSTATTN_INLINE Vec max_of(const Vec* x) {
  if constexpr (kCount > 1) return max(max_of<kCount / 2>(x), max_of<kCount / 2>(x + kCount / 2));
  return x[0];
}

// The weights 2^((score - row_max) * to_exponent) of kSoftmaxKeys keys, for one vector of rows. Returns their sum.
template <std::size_t kTerms>
HOSTATTN_INLINE Vec make_weights(const float* scores, Vec row_max, Vec to_exponent, const float (&polynomial)[kTerms],
                                 Vec (&weights)[kSoftmaxKeys]) {
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSoftmaxKeys; ++i) weights[i] = (load(scores + i * kPanelRows) - row_max) * to_exponent;
  exp2_nonpositive(weights, polynomial);
  return sum_of(weights);
}

// Adds a tile's sum of weights to the rows from `lane`, whose earlier weights shrink if their maximum has grown.
HOSTATTN_INLINE void advance_rows(const PanelTile& work, Index lane, Vec tile_sum) {
  PanelState& state = *work.panel.state;
  const Vec row_max = load(work.factors->tile_max + lane);
  const Vec rescale = exp_nonpositive((load(state.row_max + lane) - row_max) * load(state.late_scale + lane));
  store(work.factors->rescale + lane, rescale);
  store(state.row_sum + lane, multiply_add(load(state.row_sum + lane), rescale, tile_sum));
  store(state.row_max + lane, row_max);
}

// For the rows whose scale must come before the masks.
inline void apply_early_scale(const PanelTile& work, Index lanes) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    const Vec scale = load(work.panel.state->early_scale + lane);
    for (Index j = work.indices.begin; j < work.indices.end; ++j)
      store(work.scores[j] + lane, load(work.scores[j] + lane) * scale);
  }
}

// For scores that were edited after QK found their maximum.
inline void find_tile_max(const PanelTile& work, Index lanes) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    Vec largest[kSoftmaxKeys];
    HOSTATTN_UNROLL
    for (Vec& part : largest) part = load(work.panel.state->row_max + lane);
    for (Index j = work.indices.begin; j < work.indices.end; j += kSoftmaxKeys) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) largest[i] = max(largest[i], load(work.scores[j + i] + lane));
    }
    store(work.factors->tile_max + lane, max_of(largest));
  }
}

// Packer supplies the exponential's polynomial, and the way that weights become words.
template <class Packer>
void float_softmax(const PanelTile& work, Index lanes) {
  constexpr bool kRounds = Packer::kCompute == Compute::bf16;
  const KeyRange indices = work.indices;
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    const Vec row_max = load(work.factors->tile_max + lane);
    const Vec to_exponent = load(work.panel.state->late_scale + lane) * splat(kLog2OfE);
    float* words = scores + indices.begin / Packer::kPack * kPanelRows;
    Vec sum = zeros();
    Vec rounded_sum = zeros();
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      sum = sum + make_weights(scores + j * kPanelRows, row_max, to_exponent, Packer::kExp2, weights);
      Vec rounded = zeros();
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; i += Packer::kPack, words += kPanelRows) {
        store(words, Packer::to_words(weights + i));
        if constexpr (kRounds) rounded = Packer::add_words(rounded, load(words));
      }
      rounded_sum = rounded_sum + rounded;
    }
    advance_rows(work, lane, sum);
    if constexpr (kRounds) {
      float* total = work.panel.state->rounded_sum + lane;
      store(total, multiply_add(load(total), load(work.factors->rescale + lane), rounded_sum));
    }
  }
}

// Each key's scale of V is folded into its weight, which also keeps an attention sink, whose value is tiny, from using
// up the weights' range. Then each row gets a step for this tile: the least at which its largest weight fits the
// integer type, and its sum of weights times the largest code of V fits 31 bits.
template <class Packer>
void integer_softmax(const PanelTile& work, Index lanes) {
  constexpr bool kMayOverflow = double{prefill_tile(Packer::kPack)} * Packer::kTopWeight * Packer::kTopValue > 2.14e9;
  constexpr float kLeastStep = 0x1p-110F;
  const KeyRange indices = work.indices;
  const float* v_scale = work.tile->v_scale;
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    const Vec row_max = load(work.factors->tile_max + lane);
    const Vec to_exponent = load(work.panel.state->late_scale + lane) * splat(kLog2OfE);
    Vec sum = zeros();
    Vec mass = zeros();
    Vec top = zeros();
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      sum = sum + make_weights(scores + j * kPanelRows, row_max, to_exponent, Packer::kExp2, weights);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) {
        weights[i] = weights[i] * splat(v_scale[j + i]);
        store(scores + (j + i) * kPanelRows, weights[i]);
      }
      top = max(top, max_of(weights));
      if constexpr (kMayOverflow) mass = mass + sum_of(weights);
    }
    // 2.14e9 leaves room below 2^31 for every weight of a tile to round up.
    const Vec step = max(top * splat(1.0F / Packer::kTopWeight),
                         multiply_add(mass, splat(Packer::kTopValue / 2.14e9F), splat(kLeastStep)));
    store(work.factors->step + lane, step);
    advance_rows(work, lane, sum);
  }

  // A loop of its own, so that one vector's division runs during the next one's exponentials.
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    const Vec inverse = splat(1.0F) / load(work.factors->step + lane);
    float* words = scores + indices.begin / Packer::kPack * kPanelRows;
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Ints codes[kSoftmaxKeys];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i)
        codes[i] = Packer::quantise(load(scores + (j + i) * kPanelRows), inverse);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; i += Packer::kPack, words += kPanelRows) {
        store(words, Packer::to_words(codes + i));
      }
    }
  }
}

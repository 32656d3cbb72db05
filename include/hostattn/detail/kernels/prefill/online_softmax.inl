// The online softmax of a panel over one tile. It turns the scores into weights, in place, as words of the compute
// type, and moves each row's maximum and sum on. The sum is of the weights before they are rounded.

// The keys that a loop takes at once. Sums run over such groups in order, so hidden keys before or after a row's own
// add exact zeros and leave its bits alone.
inline constexpr Index kSoftmaxKeys = 4;

// The weights exp(score - row_max) of kSoftmaxKeys keys, for one vector of rows. Returns their sum.
template <std::size_t kTerms>
HOSTATTN_INLINE Vec make_weights(const float* scores, Vec row_max, const float (&polynomial)[kTerms],
                                 Vec (&weights)[kSoftmaxKeys]) {
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSoftmaxKeys; ++i) weights[i] = load(scores + i * kPanelRows) - row_max;
  exp_nonpositive(weights, polynomial);
  return (weights[0] + weights[1]) + (weights[2] + weights[3]);
}

// Adds a tile's sum of weights to the rows from `lane`, whose earlier weights shrink if their maximum has grown.
HOSTATTN_INLINE void advance_rows(const PanelTile& work, Index lane, Vec tile_sum) {
  PanelState& state = *work.panel.state;
  const Vec row_max = load(work.factors->tile_max + lane);
  const Vec rescale = exp_nonpositive(load(state.row_max + lane) - row_max);
  store(work.factors->rescale + lane, rescale);
  store(state.row_sum + lane, multiply_add(load(state.row_sum + lane), rescale, tile_sum));
  store(state.row_max + lane, row_max);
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
    store(work.factors->tile_max + lane, max(max(largest[0], largest[1]), max(largest[2], largest[3])));
  }
}

// Packer supplies the exponential's polynomial, and the way that weights become words.
template <class Packer>
void float_softmax(const PanelTile& work, Index lanes) {
  const KeyRange indices = work.indices;
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    const Vec row_max = load(work.factors->tile_max + lane);
    Vec sum = zeros();
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      sum = sum + make_weights(scores + j * kPanelRows, row_max, Packer::kExp2, weights);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; i += Packer::kPack) {
        store(scores + (j + i) / Packer::kPack * kPanelRows, Packer::to_words(weights + i));
      }
    }
    advance_rows(work, lane, sum);
  }
}

// Each key's scale of V is folded into its weight, which also keeps an attention sink, whose value is tiny, from using
// up the weights' range. Then each row gets a step for this tile: the least at which its largest weight fits the
// integer type, and its sum of weights times the largest code of V fits 31 bits.
template <class Packer>
void integer_softmax(const PanelTile& work, Index lanes) {
  constexpr bool kMayOverflow = double{kPrefillTile} * Packer::kTopWeight * Packer::kTopValue > 2.14e9;
  constexpr float kLeastStep = 0x1p-110F;
  const KeyRange indices = work.indices;
  const float* v_scale = work.tile->v_scale;
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    float* scores = work.scores.data + lane;
    const Vec row_max = load(work.factors->tile_max + lane);
    Vec sum = zeros();
    Vec mass = zeros();
    Vec top = zeros();
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Vec weights[kSoftmaxKeys];
      sum = sum + make_weights(scores + j * kPanelRows, row_max, Packer::kExp2, weights);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i) {
        weights[i] = weights[i] * splat(v_scale[j + i]);
        store(scores + (j + i) * kPanelRows, weights[i]);
      }
      top = max(top, max(max(weights[0], weights[1]), max(weights[2], weights[3])));
      if constexpr (kMayOverflow) mass = mass + ((weights[0] + weights[1]) + (weights[2] + weights[3]));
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
    for (Index j = indices.begin; j < indices.end; j += kSoftmaxKeys) {
      Ints codes[kSoftmaxKeys];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; ++i)
        codes[i] = Packer::quantise(load(scores + (j + i) * kPanelRows), inverse);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kSoftmaxKeys; i += Packer::kPack) {
        store(scores + (j + i) / Packer::kPack * kPanelRows, Packer::to_words(codes + i));
      }
    }
  }
}

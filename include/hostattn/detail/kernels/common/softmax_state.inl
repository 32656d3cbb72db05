// A row's softmax state is a value: it can be merged with another, and written out. Split keys, sinks and the public
// merge all go through here, and so does the one definition of a row that sees no key.

inline constexpr float kZeroRow[kMaxHeadSize] = {};

// At most kMaxSplits states. An empty one is left out, because its values may be 0 times NaN.
inline RowState merge_states(const RowState* states, Index count, Index channels, float* values) {
  RowState merged{values, kLowest, 0};
  for (Index i = 0; i < count; ++i) merged.max = states[i].max > merged.max ? states[i].max : merged.max;

  const float* sources[kMaxSplits];
  float weights[kMaxSplits];
  Index used = 0;
  for (Index i = 0; i < count; ++i) {
    if (states[i].sum == 0) continue;
    sources[used] = states[i].values;
    weights[used] = exp_of_difference(states[i].max, merged.max);
    merged.sum += weights[used++] * states[i].sum;
  }
  for (Index c = 0; c < channels; c += kLanes) {
    Vec sum = zeros();
    for (Index i = 0; i < used; ++i) sum = multiply_add(splat(weights[i]), load(sources[i] + c), sum);
    store(values + c, sum);
  }
  return merged;
}

// Writes the normalised row, and its log-sum-exp unless `lse` is null.
inline void write_state(const RowState& state, Index channels, const RowFormat& format, std::byte* row, float* lse) {
  const bool empty = state.sum == 0;
  write_row(empty ? kZeroRow : state.values, empty ? 1 : 1 / state.sum, channels, format, row);
  if (lse != nullptr) *lse = empty ? kHidden : state.max + ::logf(state.sum);
}

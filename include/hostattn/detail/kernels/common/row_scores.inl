// Applies the mask policies to one row of scores, whose keys lie in the lanes.

// From capped scores to final scores, in place. Key `start + j` is at index j of `bias` and of `scores`.
HOSTATTN_INLINE void edit_row_scores(const MaskSpec& mask, const TaskRow& row, Index start, KeyRange indices,
                                     TileMask tile_mask, const float* bias, float* scores) {
  const bool alibi = mask.has_slopes;
  const bool at_edge = row.keys.begin > start + indices.begin || row.keys.end < start + indices.end;
  if (!at_edge && !alibi && tile_mask == TileMask::full && mask.user_count == 0) return;

  const Vec slope = splat(alibi ? -mask.slopes[as_size(row.query.head)] : 0);
  const Vec position = splat(index_in_tile(row.query.position, start));
  const Vec begin = splat(index_in_tile(row.keys.begin, start));
  const Vec end = splat(index_in_tile(row.keys.end, start));
  for (Index j = indices.begin; j < indices.end; j += kLanes) {
    Vec score = load(scores + j);
    if (alibi) score = multiply_add(slope, magnitude(position - counting_from(j)), score);
    if (tile_mask == TileMask::partial) score = add_bias(score, load(bias + j));
    if (at_edge) score = select_range(counting_from(j), begin, end, score, splat(kHidden));
    store(scores + j, score);
  }
  run_hooks(mask, row, {start + indices.begin, start + indices.end}, start, scores, 1);
}

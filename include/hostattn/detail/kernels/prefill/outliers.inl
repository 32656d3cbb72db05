// The rare keys that a packed tile does not represent: see Outlier. They must have no effect on a row that does not see
// them, not even on its bits, and their full effect on a row that does.

class TileOutliers {
 public:
  TileOutliers(const PanelTile& work, Index rows) : work_(work), tile_(*work.tile), rows_(rows) {}

  // Before the masks: the score of an outlier key is unknown. +inf stays visible unless a policy hides the key.
  void replace_unknown_scores() const {
    for (Index j = work_.indices.begin; j < work_.indices.end; ++j) {
      for (Index r = 0; r < rows_ && (tile_.outliers[j] & kOutlierKey) != 0; ++r) work_.scores[j][r] = -kHidden;
    }
  }

  // After the masks, while the scores still say what is hidden.
  void note_who_sees_them() {
    for (Index j = work_.indices.begin; j < work_.indices.end; ++j) {
      seen_by_[j] = 0;
      for (Index r = 0; r < rows_ && tile_.outliers[j] != 0; ++r)
        seen_by_[j] |= work_.scores[j][r] != kHidden ? 1U << r : 0;
    }
  }

  // After PV, in f32, where the outliers are the elements of V that are not finite: adds them to the rows that see
  // them.
  void add_to_outputs(const PrefillTiles& tiles, Index start, Index channels) const {
    for (Index j = work_.indices.begin; j < work_.indices.end; ++j) {
      if (seen_by_[j] == 0) continue;
      const float* value = tiles.read_value(start + j);
      for (Index c = 0; c < channels; ++c) {
        for (Index r = 0; r < rows_ && !is_finite(value[c]); ++r) {
          if (contains(seen_by_[j], r)) work_.panel.outputs[c * kPanelRows + r] += value[c];
        }
      }
    }
  }

  // After PV, in the other compute types: a sum of NaN sends the rows that see them to the f32 kernel.
  void spoil_sums() const {
    RowSet spoilt = 0;
    for (Index j = work_.indices.begin; j < work_.indices.end; ++j) spoilt |= seen_by_[j];
    for (Index r = 0; r < rows_; ++r) {
      if (contains(spoilt, r)) work_.panel.state->row_sum[r] = kNan;
    }
  }

 private:
  const PanelTile& work_;
  const PackedTile& tile_;
  Index rows_;
  RowSet seen_by_[kMaxPrefillTile];
};

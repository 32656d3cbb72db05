// The Hadamard rotation that rows of Q and K get before they are rounded to 8 bits. It leaves their dot products alone,
// and spreads an outlier channel over the others, so that it does not set the step for the whole row.

// The most vectors that are rotated together: 128 channels on AVX-512, and 64 elsewhere.
inline constexpr Index kMaxRotatedVectors = most(8, 64 / kLanes);

// The butterflies between the lanes of one vector.
template <int kDistance = 1>
HOSTATTN_INLINE Vec rotate_lanes(Vec x) {
  if constexpr (kDistance < kLanes) {
    float signs[kLanes];
    HOSTATTN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) signs[lane] = (lane & kDistance) == 0 ? 1.0F : -1.0F;
    return rotate_lanes<2 * kDistance>(multiply_add(x, load(signs), swap_lanes<kDistance>(x)));
  }
  return x;
}

// 1 / sqrt(count), for a power of two.
constexpr float inverse_root(Index count) {
  return count <= 2 ? (count == 1 ? 1 : 0.70710678F) : inverse_root(count / 4) / 2;
}

// Rotates `vectors` vectors in place, in blocks whose sizes are powers of two, largest first. Returns the largest
// magnitudes among the results and `largest`.
template <Index kVectors = kMaxRotatedVectors>
HOSTATTN_INLINE Vec rotate_row(float* row, Index vectors, Vec largest) {
  for (; vectors >= kVectors; vectors -= kVectors, row += kVectors * kLanes) {
    Vec x[kVectors];
    HOSTATTN_UNROLL
    for (Index i = 0; i < kVectors; ++i) x[i] = load(row + i * kLanes) * splat(inverse_root(kVectors * kLanes));
    HOSTATTN_UNROLL
    for (Index distance = 1; distance < kVectors; distance *= 2) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < kVectors; ++i) {
        if ((i & distance) != 0) continue;
        const Vec difference = x[i] - x[i | distance];
        x[i] = x[i] + x[i | distance];
        x[i | distance] = difference;
      }
    }
    HOSTATTN_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      x[i] = rotate_lanes(x[i]);
      store(row + i * kLanes, x[i]);
      largest = max_magnitude(largest, x[i]);
    }
  }
  if constexpr (kVectors > 1) return rotate_row<kVectors / 2>(row, vectors, largest);
  return largest;
}

// Prefill's micro-kernel in vector registers. It serves both products: S^T = K Q^T and O^T = V^T P^T.

struct Gemm {
  static constexpr int kPack = kElementsPerWord;
  static constexpr int kHeight = kBlockHeight;     // the most rows of `a` in one call
  static constexpr int kHeightStep = 2;            // the rows are a multiple of this
  static constexpr int kDepthStep = 1;             // and the depth of this
  static constexpr bool kNeedsDenseDepth = false;  // whether a.depth_stride must be 1

  // Called round each task.
  static void begin() {}
  static void end() {}

  // sums[i][lane] = the sum over k < depth of a(i, k) * panel[k * kPanelRows + lane], in the order of k.
  // It reads nothing else, and needs no alignment.
  template <int kRows, int kVectors>
  HOSTATTN_INLINE static void sum(const AOperand& a, const float* panel, Index depth, Vec (&sums)[kRows][kVectors]) {
    HOSTATTN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    HOSTATTN_UNROLL_TWICE
    for (Index k = 0; k < depth; ++k) {
      Vec lanes[kVectors];
      HOSTATTN_UNROLL
      for (Index v = 0; v < kVectors; ++v) lanes[v] = load(panel + k * kPanelRows + v * kLanes);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kRows; ++i) {
        const Vec word = splat(a.words[i * a.row_stride + k * a.depth_stride]);
        HOSTATTN_UNROLL
        for (Index v = 0; v < kVectors; ++v) sums[i][v] = multiply_add_words(word, lanes[v], sums[i][v]);
      }
    }
  }
};

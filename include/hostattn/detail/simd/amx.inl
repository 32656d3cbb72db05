// AMX-BF16, on top of AVX512-BF16: a Gemm, as kernels/vector_product.inl defines one, made of tile instructions.
// Every tile is 16 rows of 16 words. Tiles 0 to 3 are sums, 4 and 5 come from `a`, and 6 and 7 from the panel.
//
// The instructions are written as assembly with a memory clobber, because g++ 12's intrinsics do not say what they
// read, and it deletes the stores that fill the configuration and the operands.

template <int kTile>
HOSTATTN_INLINE void tile_zero() {
  __asm__ volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
HOSTATTN_INLINE void tile_load(const float* from, Index stride) {
  __asm__ volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
HOSTATTN_INLINE void tile_store(void* to, Index stride) {
  __asm__ volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

template <int kSum, int kLeft, int kRight>
HOSTATTN_INLINE void tile_dot() {
  __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kLeft), "i"(kRight));
}

struct Gemm {
  static constexpr int kPack = 2;
  static constexpr int kHeight = 32;
  static constexpr int kHeightStep = 16;
  static constexpr int kDepthStep = 16;
  static constexpr bool kNeedsDenseDepth = true;

  static void begin() {
    struct alignas(64) {
      std::uint8_t palette;
      std::uint8_t reserved[15];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    } config{};
    config.palette = 1;
    for (int tile = 0; tile < 8; ++tile) {
      config.row_bytes[tile] = 64;
      config.rows[tile] = 16;
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(config) : "memory");
  }

  // Spares each context switch 8 KiB of state.
  static void end() { __asm__ volatile("tilerelease"); }

  template <int kRows, int kVectors>
  HOSTATTN_INLINE static void sum(const AOperand& a, const float* panel, Index depth, Vec (&sums)[kRows][kVectors]) {
    constexpr bool kTall = kRows == 32, kWide = kVectors == 2;
    tile_zero<0>();
    if constexpr (kWide) tile_zero<1>();
    if constexpr (kTall) tile_zero<2>();
    if constexpr (kTall && kWide) tile_zero<3>();
    for (Index k = 0; k < depth; k += kDepthStep) {
      tile_load<4>(a.words + k, a.row_stride);
      tile_load<6>(panel + k * kPanelRows, kPanelRows);
      tile_dot<0, 4, 6>();
      if constexpr (kWide) tile_load<7>(panel + k * kPanelRows + kLanes, kPanelRows);
      if constexpr (kWide) tile_dot<1, 4, 7>();
      if constexpr (kTall) tile_load<5>(a.words + 16 * a.row_stride + k, a.row_stride);
      if constexpr (kTall) tile_dot<2, 5, 6>();
      if constexpr (kTall && kWide) tile_dot<3, 5, 7>();
    }
    constexpr Index kStride = Index{kVectors} * kLanes;
    tile_store<0>(&sums[0][0], kStride);
    if constexpr (kWide) tile_store<1>(&sums[0][1], kStride);
    if constexpr (kTall) tile_store<2>(&sums[16][0], kStride);
    if constexpr (kTall && kWide) tile_store<3>(&sums[16][1], kStride);
  }
};

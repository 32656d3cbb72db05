// The f32 products for fp8, which is widened by way of f16.

// That leaves e4m3's numbers too small by this factor. It is cheaper to correct the scores and the outputs.
template <class T>
inline constexpr float kF16Shortfall = std::is_same_v<T, fp8_e4m3> ? 256 : 1;

template <class T>
void correct_shortfall([[maybe_unused]] float* numbers, [[maybe_unused]] Index count) {
  if constexpr (kF16Shortfall<T> != 1) {
    for (Index i = 0; i < count; i += kLanes) store(numbers + i, load(numbers + i) * splat(kF16Shortfall<T>));
  }
}

// A Widening whose block is a slot of dense channels. Its two vectors are the even channels and the odd ones, since
// bytes then reach their 16-bit lanes without a shuffle. That saves a seventh of a single row's time on Zen 4.
template <class T>
struct EvenAndOdd {
  static constexpr Index kChannels = kQuerySlot;
  static constexpr Index kParts = 2;
  static constexpr Index kBytes = kChannels;
  static constexpr bool kHasAllLoops = false;

  HOSTATTN_INLINE static Index block_stride(const DecodeTile& /*tile*/) { return kBytes; }

  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part) {
    return load_every_other(reinterpret_cast<const T*>(block), part);
  }
};

// For 16 lanes, and a head size that is a multiple of 32.
template <class T>
struct Fp8Products {
  using Qk = FloatQk<EvenAndOdd<T>>;
  using Pv = FloatPv<EvenAndOdd<T>>;

  static void prepare_queries(float* slots, Index rows, float scale) {
    transpose_slots<kQuerySlot / 2>(slots, rows * kQuerySlot);
    Qk::prepare_queries(slots, rows, scale);
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    Qk::qk(keys, rows, ahead);
    correct_shortfall<T>(rows.scores, rows.count * kDecodeTile);
  }

  static void finish_output(float* output, Index channels) {
    transpose_slots<2>(output, channels);
    correct_shortfall<T>(output, channels);
  }

 private:
  // Takes each slot of `count` numbers as a matrix with this many rows.
  template <Index kHeight>
  static void transpose_slots(float* numbers, Index count) {
    constexpr Index kWidth = kQuerySlot / kHeight;
    for (float* slot = numbers; slot != numbers + count; slot += kQuerySlot) {
      float before[kQuerySlot];
      std::memcpy(before, slot, sizeof before);
      HOSTATTN_UNROLL
      for (Index i = 0; i < kQuerySlot; ++i) slot[i % kWidth * kHeight + i / kWidth] = before[i];
    }
  }
};

template <class T, class Of = Fp8Products<T>>
inline constexpr DecodeProducts kFp8Products{Compute::f32,     0, true, Of::prepare_queries, Of::qk, Of::Pv::pv,
                                             Of::finish_output};

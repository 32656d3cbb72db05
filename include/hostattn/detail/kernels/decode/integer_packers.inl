// Packs a square of a tile, 32 channels of its 32 keys, for the dot-product instructions. It becomes the B operand of a
// GEMM micro-kernel, in VNNI layout: each 32-bit word holds kPack numbers that are summed over. With kPack = 2:
//
//   K: square[i][key]     = two channels of that key
//   V: square[i][channel] = that channel of keys 2i and 2i + 1
//
// Codes become signed numbers of 32 / kPack bits, and their scales are left to the caller.

inline constexpr Index kSquareSide = kDecodeTile;

// Packing a square takes about as long as multiplying it by this many rows.
inline constexpr Index kPackingRows = 2;
inline constexpr Index kScaleRows = 1;  // and reading its scales

using Square = float[kSquareSide / 2][kSquareSide];  // of words; with kPack = 4, only the first half is used

template <class Ops, class T, int kPack>
class SquarePacker {
 public:
  // Channels are in order, except that pairs are (0, 2), (1, 3), (4, 6) and so on.
  HOSTATTN_NOINLINE static void pack_keys(const DecodeTile& tile, Index square, Square& to, Prefetcher& ahead) {
    constexpr Index kPieces = kHasNibbles ? 1 : 2;  // of 16 bytes
    Prefetcher::Cursor<256> cursor(ahead, kPackingRows * kLanes * kSquareSide / kPieces);
    const Index offset = offset_of(tile, square);
    for (Index j = 0; j < kDecodeTile; j += kLanes) {
      const std::byte* const* rows = tile.rows + j;
      HOSTATTN_UNROLL
      for (Index piece = 0; piece < kPieces; ++piece) {
        cursor.step();
        Bytes words[4];
        HOSTATTN_UNROLL
        for (Index i = 0; i < 4; ++i) words[i] = load_segments(rows + i, 4, offset + 16 * piece);
        transpose_segments<4>(words);
        HOSTATTN_UNROLL
        for (Index i = 0; i < 4; ++i) store_key_words(words[i], 4 * piece + i, j, to);
      }
    }
  }

  HOSTATTN_NOINLINE static void pack_values(const DecodeTile& tile, Index square, Square& to, Prefetcher& ahead) {
    constexpr Index kSteps = (kHasNibbles ? kSquareSide / 2 : kSquareSide) / kZipped;
    Prefetcher::Cursor<256> cursor(ahead, kPackingRows * 4 * kPack * kSquareSide);
    const std::byte* const* rows = tile.rows;
    const Index offset = offset_of(tile, square);
    for (Index first = 0; first < kSquareSide / kPack; first += 4) {
      cursor.step();
      HOSTATTN_UNROLL
      for (Index n = 0; n < 4 * kSteps; ++n) {
        const Index i = first + n / kSteps;
        zip_values(rows + kPack * i, offset + n % kSteps * kZipped, to[i] + n % kSteps * kZipped);
      }
    }
  }

  // `factor` times the scale of each key's codes, as [square][key].
  HOSTATTN_NOINLINE static void read_scales(const DecodeTile& tile, float factor, float* scales, Prefetcher& ahead) {
    const Index count = tile.channels / kSquareSide * kDecodeTile;
    alignas(kCacheLine) f16 halves[kMaxHeadSize / kSquareSide * kDecodeTile];
    const Index done = collect_scales<4>(tile, 0, halves, ahead);
    collect_scales<1>(tile, done, halves, ahead);
    for (Index i = 0; i < count; i += kLanes)
      store(scales + i, kIsBlock ? load(halves + i) * splat(factor) : splat(factor));
  }

 private:
  // Byte i of Q4_0's codes has channel i in its low half, and channel i + 16 in its high half.
  static constexpr bool kHasNibbles = std::is_same_v<T, q4_0>;
  static constexpr bool kIsBlock = kHasNibbles || std::is_same_v<T, q8_0>;
  static constexpr Index kZipped = kSegments == 1 ? 16 : kLanes;  // the channels that zip_values takes

  static constexpr Index kSquareBytes = kIsBlock ? sizeof(T) : kSquareSide;  // in a row

  // Where a square's codes begin in each row.
  HOSTATTN_INLINE static Index offset_of(const DecodeTile& tile, Index square) {
    return tile.offset + square * kSquareBytes + (kIsBlock ? Index{sizeof(f16)} : 0);
  }

  // Takes kSquares at a time from `square`, in address order, and returns where it ended.
  template <Index kSquares>
  HOSTATTN_INLINE static Index collect_scales(const DecodeTile& tile, Index square, f16* halves, Prefetcher& ahead) {
    Prefetcher::Cursor<256> cursor(ahead, kScaleRows * 4 * kSquares * kSquareSide);
    const std::byte* const* rows = tile.rows;
    for (; (square + kSquares) * kSquareSide <= tile.channels; square += kSquares) {
      const Index offset = tile.offset + square * kSquareBytes;
      HOSTATTN_NO_UNROLL
      for (Index first = 0; first < kDecodeTile; first += 4) {
        cursor.step();
        if constexpr (kIsBlock) {
          f16* to = halves + square * kDecodeTile + first;
          HOSTATTN_UNROLL
          for (Index j = 0; j < 4; ++j) {
            const auto* blocks = reinterpret_cast<const T*>(rows[first + j] + offset);
            HOSTATTN_UNROLL
            for (Index i = 0; i < kSquares; ++i) to[i * kDecodeTile + j] = blocks[i].scale;
          }
        }
      }
    }
    return square;
  }

  // `words` is the `index`th four bytes of the codes of each of the keys from j.
  HOSTATTN_INLINE static void store_key_words(Bytes words, Index index, Index j, Square& to) {
    if constexpr (kHasNibbles) {
      constexpr Index kHalf = kSquareSide / 2 / kPack;
      HOSTATTN_UNROLL
      for (int i = 0; i < 8 / kPack; ++i) {
        store_bytes(to[i % 2 * kHalf + 4 / kPack * index + i / 2] + j, Ops::nibbles(words, i));
      }
    } else if constexpr (kPack == 2) {
      store_bytes(to[2 * index] + j, Ops::low_bytes(words));
      store_bytes(to[2 * index + 1] + j, Ops::high_bytes(words));
    } else {
      store_bytes(to[index] + j, words);
    }
  }

  // Makes words of kPack neighbouring keys.
  HOSTATTN_INLINE static void zip_values(const std::byte* const* rows, Index offset, float* to) {
    if constexpr (kSegments > 1) {
      store_value_words(Ops::zip(rows, offset), to);
    } else {
      static_assert(kSegments > 1 || kPack == 4);
      Bytes x[4];
      HOSTATTN_UNROLL
      for (Index i = 0; i < 4; ++i) x[i] = load_segments(rows + i, 0, offset);
      shuffle_segments<1>(x);
      shuffle_segments<1>(x);
      HOSTATTN_UNROLL
      for (Index i = 0; i < 4; ++i) store_value_words(x[i], to + 4 * i);
    }
  }

  HOSTATTN_INLINE static void store_value_words(Bytes words, float* to) {
    if constexpr (kHasNibbles) {
      store_bytes(to, Ops::nibbles(words, 0));
      store_bytes(to + kSquareSide / 2, Ops::nibbles(words, 1));
    } else {
      store_bytes(to, words);
    }
  }
};

// The decoder of each element type. A row is a series of blocks, RowFormat::block_stride apart, and Block<T> loads one
// of a block's kParts vectors as f32.

// The first `count` lanes from memory, and zeros in the rest.
template <class T>
HOSTATTN_INLINE Vec load_first(const T* from, Index count) {
  if (count >= kLanes) return load(from);
  T buffer[sizeof(Vec) / sizeof(T)] = {};  // NOLINT(bugprone-sizeof-expression): a vector is no pointer.
  copy_first(buffer, from, count * Index{sizeof(T)});
  return load(buffer);
}

// For the types with one element a channel, a block is 16 channels, as in NZ. The last may be short.
template <class T, bool kQuantised = is_block_type(dtype_of<T>)>
struct Block {
  static constexpr Index kChannels = kNzBlock;
  static constexpr Index kParts = kChannels / kLanes;

  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part, Index count = kLanes) {
    return load_first(reinterpret_cast<const T*>(block) + part * kLanes, count);
  }
};

// The integers that 4-bit codes stand for. A fifth bit adds 16.
inline constexpr std::int8_t kLevelsFrom0[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
inline constexpr std::int8_t kLevelsFromMinus8[16] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
inline constexpr std::int8_t kLevelsFromMinus16[16] = {-16, -15, -14, -13, -12, -11, -10, -9,
                                                       -8,  -7,  -6,  -5,  -4,  -3,  -2,  -1};

template <class T>
HOSTATTN_INLINE Vec four_bit_levels(const T& block, Index channel, const std::int8_t (&levels)[16]) {
  return load_nibbles(block.codes + channel % 16, channel < 16 ? 0 : 4, levels);
}

template <class T>
HOSTATTN_INLINE Vec five_bit_levels(const T& block, Index channel, const std::int8_t (&levels)[16]) {
  const Vec low = four_bit_levels(block, channel, levels);
  return select(load_bit_flags(block.high_bits, channel), low + splat(16.0F), low);
}

// The integers that a block's scale multiplies, for a vector of channels from channel c.
HOSTATTN_INLINE Vec levels_of(const q8_0& block, Index c) { return load(block.codes + c); }
template <class = void>  // a template, so that a back end's own overload is preferred
HOSTATTN_INLINE Vec levels_of(const q4_0& block, Index c) {
  return four_bit_levels(block, c, kLevelsFromMinus8);
}
HOSTATTN_INLINE Vec levels_of(const q4_1& block, Index c) { return four_bit_levels(block, c, kLevelsFrom0); }
HOSTATTN_INLINE Vec levels_of(const q5_0& block, Index c) { return five_bit_levels(block, c, kLevelsFromMinus16); }
HOSTATTN_INLINE Vec levels_of(const q5_1& block, Index c) { return five_bit_levels(block, c, kLevelsFrom0); }
HOSTATTN_INLINE Vec levels_of(const iq4_nl& block, Index c) { return four_bit_levels(block, c, iq4_nl::kLevels); }

// ggml's types, in which a channel is `scale * level`, plus an offset in some.
template <class T>
struct Block<T, true> {
  static constexpr Index kChannels = T::kChannels;
  static constexpr Index kParts = kChannels / kLanes;
  static constexpr bool kHasOffset = std::is_same_v<T, q4_1> || std::is_same_v<T, q5_1>;

  HOSTATTN_INLINE static const T& at(const std::byte* block) { return *reinterpret_cast<const T*>(block); }
  HOSTATTN_INLINE static Vec scale(const std::byte* block) { return load_scale(&at(block).scale); }
  HOSTATTN_INLINE static Vec offset(const std::byte* block) { return load_scale(&at(block).offset); }
  HOSTATTN_INLINE static Vec load_codes(const std::byte* block, Index part) {
    return levels_of(at(block), part * kLanes);
  }

  // The product is exact, so fusing it with the sum changes nothing. Rows are whole blocks, so no count is short.
  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part, Index /*count*/ = kLanes) {
    if constexpr (kHasOffset) {
      return multiply_add(load_codes(block, part), scale(block), offset(block));
    } else {
      return load_codes(block, part) * scale(block);
    }
  }
};

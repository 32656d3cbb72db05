// Reads and writes rows of any element type and layout, as f32. Nothing outside a row is ever touched.

// The first `count` lanes from memory, and zeros in the rest.
template <class T>
HOSTATTN_INLINE Vec load_first(const T* from, Index count) {
  if (count >= kLanes) return load(from);
  T buffer[sizeof(Vec) / sizeof(T)] = {};  // NOLINT(bugprone-sizeof-expression): a vector is no pointer.
  copy_first(buffer, from, count * Index{sizeof(T)});
  return load(buffer);
}

// A row is a series of blocks, RowFormat::block_stride apart. A block is kParts vectors.
template <class T>
struct Block {
  static constexpr Index kChannels = kNzBlock;
  static constexpr Index kParts = kChannels / kLanes;

  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part, Index count = kLanes) {
    return load_first(reinterpret_cast<const T*>(block) + part * kLanes, count);
  }
};

template <>
struct Block<q8_0> {
  static constexpr Index kChannels = q8_0::kChannels;
  static constexpr Index kParts = kChannels / kLanes;

  HOSTATTN_INLINE static float scale(const std::byte* block) { return scale_of(*reinterpret_cast<const q8_0*>(block)); }

  HOSTATTN_INLINE static Vec load_codes(const std::byte* block, Index part) {
    return load(reinterpret_cast<const q8_0*>(block)->codes + part * kLanes);
  }

  // The product is exact. Rows are whole blocks, so there is never a short count.
  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part, Index /*count*/ = kLanes) {
    return load_codes(block, part) * splat(scale(block));
  }
};

// The floats between rows of a widened tile. An odd number of cache lines keeps a column from filling one cache set.
HOSTATTN_INLINE constexpr Index tile_stride(Index channels) {
  return round_up(channels, Index{2} * kNzBlock) + kNzBlock;
}

// Rows of floats in scratch memory.
struct Matrix {
  float* data;
  Index stride;

  HOSTATTN_INLINE float* operator[](Index row) const { return data + row * stride; }
  [[nodiscard]] HOSTATTN_INLINE Matrix from_row(Index row) const { return {(*this)[row], stride}; }
};

template <class T>
void gather_row(const RowFormat& format, const std::byte* row, Index channels, float* to) {
  for (Index c = 0; c < channels; ++c) {
    to[c] = static_cast<float>(*reinterpret_cast<const T*>(row + channel_offset(format, c)));
  }
  for (Index c = channels; c % kLanes != 0; ++c) to[c] = 0;
}

template <class T>
void read_rows_of(const RowFormat& format, const std::byte* const* rows, Index count, Index channels, Matrix to) {
  if constexpr (!std::is_same_v<T, q8_0>) {
    if (!has_dense_blocks(format)) {
      for (Index i = 0; i < count; ++i) gather_row<T>(format, rows[i], channels, to[i]);
      return;
    }
  }
  const Index block_stride = format.block_stride;
  for (Index i = 0; i < count; ++i) {
    const std::byte* row = rows[i];
    float* out = to[i];
    Index c = 0;
    Index offset = 0;
    for (; c + Block<T>::kChannels <= channels; c += Block<T>::kChannels, offset += block_stride) {
      HOSTATTN_UNROLL
      for (Index part = 0; part < Block<T>::kParts; ++part) {
        store(out + c + part * kLanes, Block<T>::load_part(row + offset, part));
      }
    }
    for (Index part = 0; c < channels; c += kLanes, ++part) {
      store(out + c, Block<T>::load_part(row + offset, part, channels - c));
    }
  }
}

// Each row is followed by zeros, up to a whole vector. A boolean reads as 0 or not 0.
inline void read_rows(const RowFormat& format, const std::byte* const* rows, Index count, Index channels, Matrix to) {
  switch (format.dtype) {
    case DType::f32: return read_rows_of<float>(format, rows, count, channels, to);
    case DType::f16: return read_rows_of<f16>(format, rows, count, channels, to);
    case DType::bf16: return read_rows_of<bf16>(format, rows, count, channels, to);
    case DType::boolean: return read_rows_of<std::int8_t>(format, rows, count, channels, to);
    case DType::q8_0: return read_rows_of<q8_0>(format, rows, count, channels, to);
  }
}

inline void read_row(const RowFormat& format, const std::byte* row, Index channels, float* to) {
  read_rows(format, &row, 1, channels, {to, 0});
}

template <class T>
void write_row_of(const float* from, float factor, Index channels, const RowFormat& format, std::byte* row) {
  const Index block_stride = format.block_stride;
  const Index whole_blocks = has_dense_blocks(format) ? round_down(channels, kNzBlock) : 0;
  for (Index c = 0, offset = 0; c < whole_blocks; c += kNzBlock, offset += block_stride) {
    HOSTATTN_UNROLL
    for (Index lane = 0; lane < kNzBlock; lane += kLanes) {
      store(reinterpret_cast<T*>(row + offset) + lane, load(from + c + lane) * splat(factor));
    }
  }
  for (Index c = whole_blocks; c < channels; c += kLanes) {
    T converted[kLanes];
    store(converted, load(from + c) * splat(factor));
    std::byte* first = row + channel_offset(format, c);
    for (Index lane = 0; lane < least(kLanes, channels - c); ++lane) {
      std::memcpy(first + lane * format.element_stride, &converted[lane], sizeof(T));
    }
  }
}

// As ggml's reference does it: the largest magnitude becomes 127, and halves round away from zero. A block that holds
// NaN or infinity, or whose scale f16 cannot hold, gets a scale that is not finite.
inline q8_0 quantise(const float* values) {
  float largest = 0;
  for (Index c = 0; c < q8_0::kChannels; ++c) {
    const float size = float_of(bits_of(values[c]) & 0x7fffffffU);
    if (bits_of(size) > bits_of(largest)) largest = size;  // as bits, NaN is largest of all
  }
  const float scale = largest / 127;
  const float inverse = scale != 0 ? 1 / scale : 0;
  q8_0 block{f16(scale), {}};
  if (!is_finite(scale) || !is_finite(inverse)) return block;
  for (Index c = 0; c < q8_0::kChannels; ++c) {
    const auto code = static_cast<double>(values[c] * inverse);
    block.codes[c] = static_cast<std::int8_t>(code + (code < 0 ? -0.5 : 0.5));
  }
  return block;
}

// Writes `factor * from`. For Q8_0 the factor must be 1.
inline void write_row(const float* from, float factor, Index channels, const RowFormat& format, std::byte* row) {
  if (format.dtype == DType::f32) return write_row_of<float>(from, factor, channels, format, row);
  if (format.dtype == DType::f16) return write_row_of<f16>(from, factor, channels, format, row);
  if (format.dtype == DType::bf16) return write_row_of<bf16>(from, factor, channels, format, row);
  for (Index block = 0; block < channels / q8_0::kChannels; ++block) {
    const q8_0 quantised = quantise(from + block * q8_0::kChannels);
    std::memcpy(row + block * format.block_stride, &quantised, sizeof quantised);
  }
}

inline void clear(float* floats, Index count) { std::memset(floats, 0, as_size(count) * sizeof(float)); }

inline constexpr RowFunctions kRowFunctions{read_row, write_row};

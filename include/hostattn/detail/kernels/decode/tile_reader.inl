// Walks K or V a tile at a time, in a few neighbouring KV heads, and presents each tile as rows of the type that
// its products read.

// Some keys of some KV heads, which count from a reader's first.
struct HeadKeys {
  Index first_head;
  Index heads;
  KeyRange keys;
};

class TileReader {
 public:
  TileReader(const Task& task, const CacheLayout& cache, Index channels, const DecodeScratch& scratch)
      : cache_(cache_rows(task, cache)),
        products_(products_for(task.problem->kernels, cache_, channels, task.item->rows)),
        channels_(channels),
        padded_channels_(round_up(channels, kNzBlock)),
        row_bytes_(row_bytes(cache_.format().dtype, channels)),
        copy_{scratch.tile, tile_stride(channels)},
        columns_(scratch.wide.data) {
    const RowFormat& format = cache_.format();
    const Index block = block_bytes(format.dtype);
    if (!has_dense_blocks(format)) {
      access_ = Access::by_columns;
      pieces_ = {channels, format.element_stride};
    } else if (format.block_stride != block) {
      access_ = Access::by_blocks;
      pieces_ = {row_bytes_ / block, format.block_stride};
    } else if (channels != padded_channels_) {
      access_ = Access::by_rows;
    }
    piece_bytes_ = row_bytes_ / pieces_.count;
    if (products_ == nullptr) {
      access_ = Access::widened;
      products_ = &kFloatProducts<float>;
    }
    // Copying scattered rows by blocks or by columns keeps as many misses in flight as `touch` does.
    const bool is_scattered = task.problem->mask.key_list != nullptr;
    touches_ = is_scattered && pieces_.count == 1;
    is_in_place_ =
        access_ == Access::in_place || (access_ == Access::by_blocks && !products_->needs_dense_rows && !is_scattered);
    tile_.block_stride = format.block_stride;
    copied_tile_.block_stride = block_bytes(access_ == Access::widened ? DType::f32 : format.dtype);
  }

  TileReader(const TileReader&) = delete;
  TileReader& operator=(const TileReader&) = delete;
  ~TileReader() = default;

  [[nodiscard]] const DecodeProducts& products() const { return *products_; }
  [[nodiscard]] Index channels() const { return channels_; }
  [[nodiscard]] Index bytes_per_key() const { return row_bytes_; }

  // The scales that the tiles leave out, for the caller to apply.
  [[nodiscard]] Scaling scaling() const { return access_ == Access::widened ? Scaling::none : cache_.scaling(); }

  // Whether the rows of the next head lie within a tile's bytes, or just after them.
  [[nodiscard]] bool has_heads_together() const { return cache_.head_stride() <= kDecodeTile * row_bytes_; }

  // The length of a tile's runs of bytes, if they are short because its channels lie far apart, as in a contiguous
  // cache that is NZ or transposed. More tiles then make longer runs.
  [[nodiscard]] Index run_bytes() const {
    const Index run = kDecodeTile * piece_bytes_;
    return pieces_.stride > run ? run : kMaxExtent;
  }

  // What `open` and a product tell a Prefetcher of, for one tile of one head.
  [[nodiscard]] Index work(Index rows) const {
    constexpr Index kCopyingRows[] = {0, kBlockStagingRows, kBlockStagingRows, kColumnStagingRows, kWideningRows};
    const Index copying_rows = is_in_place_ ? 0 : kCopyingRows[static_cast<int>(access_)];
    return (rows + products_->extra_rows + copying_rows) * kDecodeTile * padded_channels_;
  }

  HOSTATTN_INLINE void list_bytes(const HeadKeys& wanted, Prefetcher& ahead) const {
    cache_.for_each_run(wanted.keys, Lister{*this, wanted, ahead});
  }

  // Whether the keys come from a list, and each row is in one piece.
  [[nodiscard]] bool has_scattered_rows() const { return touches_; }

  // As list_bytes, for K and V together, if both have scattered rows.
  static void list_rows(const TileReader& keys, const TileReader& values, const HeadKeys& wanted, Prefetcher& ahead) {
    for (Index first = wanted.keys.begin; first < wanted.keys.end; first += kDecodeTile) {
      const KeyRange part{first, least(first + kDecodeTile, wanted.keys.end)};
      const std::byte* rows[2][kDecodeTile];
      keys.cache_.locate(part, rows[0]);
      values.cache_.locate(part, rows[1]);
      for (Index head = wanted.first_head; head < wanted.first_head + wanted.heads; ++head) {
        ahead.add_rows({rows[0], head * keys.cache_.head_stride()}, {rows[1], head * values.cache_.head_stride()},
                       length(part), least(keys.row_bytes_, values.row_bytes_));
      }
    }
  }

  // Finds out whether all these keys are evenly spaced, as in a cache without pages. The tiles then need no look-up.
  void survey(KeyRange keys) {
    token_stride_ = 0;
    keys_ = {};
    for (const KeyRange part : {intersect(keys, {keys.begin, keys.begin + kDecodeTile}), keys}) {
      Index stride = 0;
      cache_.for_each_run(part,
                          [&](const std::byte*, Repeat run) { stride = run.count == length(part) ? run.stride : 0; });
      if (stride == 0) return;
      if (part.end == keys.end) token_stride_ = stride;
    }
  }

  // From one of the surveyed keys to the next, or 0 if they are not evenly spaced.
  [[nodiscard]] Index token_stride() const { return token_stride_; }

  // `keys` is not empty, and lies in the tile that begins at key `start`.
  HOSTATTN_INLINE void move_to(Index start, KeyRange keys) {
    const bool keeps_pointers = token_stride_ != 0 && length(keys) == kDecodeTile && length(keys_) == kDecodeTile;
    offset_ = keeps_pointers ? offset_ + (start - start_) * token_stride_ : 0;
    start_ = start;
    keys_ = keys;
    tile_.needed =
        copied_tile_.needed = {round_down(keys.begin - start, kKeyStep), round_up(keys.end - start, kKeyStep)};
    if (!keeps_pointers && (access_ < Access::by_columns || touches_)) locate();
  }

  // `head` counts from the first. K and V share the memory for copies, so a tile lasts until either is opened again.
  HOSTATTN_INLINE const DecodeTile& open(Index head, Prefetcher& ahead) {
    tile_.offset = offset_ + head * cache_.head_stride();
    if (touches_) touch();
    return is_in_place_ ? tile_ : copy(head, ahead);
  }

  // The same, but each row's blocks follow one another.
  const DecodeTile& open_dense(Index head, Prefetcher& ahead) {
    const DecodeTile& tile = open(head, ahead);
    return is_in_place_ && access_ == Access::by_blocks ? copy(head, ahead) : tile;
  }

  // For Scaling::by_token. No scale of a key outside the tile's keys is read.
  HOSTATTN_INLINE void load_token_scales(Index head, Vec (&scales)[kDecodeTile / kLanes]) const {
    if (const std::byte* shared = cache_.shared_scales(head)) {
      HOSTATTN_UNROLL
      for (Vec& each : scales) each = splat(float_at(shared));
      return;
    }
    alignas(kCacheLine) float floats[kDecodeTile];
    if (length(keys_) != kDecodeTile) clear(floats, kDecodeTile);
    cache_.skip_heads(head).read_token_scales(keys_, floats + (keys_.begin - start_));
    HOSTATTN_UNROLL
    for (Index i = 0; i < kDecodeTile / kLanes; ++i) scales[i] = load(floats + i * kLanes);
  }

  // For Scaling::by_channel: multiplies rows by the scales. It uses the first row of the memory for copies.
  void apply_channel_scales(Index head, Matrix rows, Index count) const {
    float* scales = copy_.data;
    clear(scales, padded_channels_);
    cache_.skip_heads(head).read_channel_scales(channels_, scales);
    for (Index r = 0; r < count; ++r) {
      for (Index c = 0; c < channels_; c += kLanes) store(rows[r] + c, load(rows[r] + c) * load(scales + c));
    }
  }

 private:
  // The three in the middle are staged, in their own type, though most products can read blocks where they lie. A type
  // without products of its own is widened to f32.
  enum class Access { in_place, by_rows, by_blocks, by_columns, widened };

  static constexpr Index kWideningRows = 2;  // about as much work as the products are for this many rows

  // Not a lambda, so that it is compiled for the back end's vectors.
  struct Lister {
    const TileReader& reader;
    const HeadKeys& wanted;
    Prefetcher& ahead;

    HOSTATTN_NOINLINE void operator()(const std::byte* first, Repeat tokens) const {
      const Index stride = reader.cache_.head_stride();
      ahead.add(first + wanted.first_head * stride, reader.piece_bytes_, reader.pieces_, tokens,
                {wanted.heads, stride});
    }
  };

  // Loads a byte from each cache line of the tile, which puts all their misses in flight at once. Most scattered rows
  // miss the TLB as well, so prefetches come faster than they are served, and Zen 3 and Zen 4 drop many of them.
  HOSTATTN_NOINLINE void touch() const {
    constexpr Index kLines = 4;  // of a row, in a step
    for (Index first = 0; first < row_bytes_; first += kLines * kCacheLine) {
      Index offsets[kLines];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kLines; ++i) offsets[i] = tile_.offset + least(first + i * kCacheLine, row_bytes_ - 1);
      for (Index j = tile_.needed.begin, end = tile_.needed.end; j < end; ++j) {
        const volatile std::byte* row = rows_[j];
        HOSTATTN_UNROLL
        for (const Index offset : offsets) [[maybe_unused]] const std::byte loaded = row[offset];
      }
    }
  }

  HOSTATTN_NOINLINE const DecodeTile& copy(Index head, Prefetcher& ahead) {
    const ByteRows to{reinterpret_cast<std::byte*>(copy_.data), copy_.stride * Index{sizeof(float)}};
    const KeyRange indices{keys_.begin - start_, keys_.end - start_};
    if (access_ == Access::by_rows) stage_rows(cache_.format().dtype, tile_, channels_, to, ahead);
    if (access_ == Access::by_blocks) stage_blocks(cache_.format(), tile_, to, ahead);
    if (access_ == Access::by_columns) {
      stage_by_columns(cache_.skip_heads(head), keys_, indices.begin, channels_, columns_, to, ahead);
    }
    if (access_ == Access::widened) widen(cache_.skip_heads(head), ahead);
    if (indices.begin != copied_.begin || indices.end != copied_.end) {
      for (Index j = 0; j < kDecodeTile; ++j) copied_rows_[j] = to[clamp(j, indices.begin, indices.end - 1)];
      copied_ = indices;
    }
    return copied_tile_;
  }

  void widen(const CacheRows& cache, Prefetcher& ahead) const {
    constexpr Index kKeysAtOnce = 8;
    Prefetcher::Cursor<1024> cursor(ahead, kWideningRows * kKeysAtOnce * padded_channels_);
    for (Index key = keys_.begin; key < keys_.end; key += kKeysAtOnce) {
      cursor.step();
      read_tokens(cache, {key, least(key + kKeysAtOnce, keys_.end)}, channels_, copy_.from_row(key - start_));
    }
    for (Index c = round_up(channels_, kLanes); c < padded_channels_; c += kLanes) {
      for (Index j = 0; j < kDecodeTile; ++j) store(copy_[j] + c, zeros());
    }
  }

  // The pointers round the tile's keys repeat those of its first and last key.
  HOSTATTN_NOINLINE void locate() {
    const Index first = keys_.begin - start_;
    cache_.locate(keys_, rows_ + first);
    for (Index j = 0; j < first; ++j) rows_[j] = rows_[first];
    for (Index j = keys_.end - start_; j < kDecodeTile; ++j) rows_[j] = rows_[j - 1];
  }

  CacheRows cache_;
  const DecodeProducts* products_;
  Index channels_;
  Index padded_channels_;
  Index row_bytes_;
  Matrix copy_;
  std::byte* columns_;
  Access access_ = Access::in_place;
  bool is_in_place_;     // the products read the cache itself, and not a copy of the tile
  bool touches_;         // `open` calls `touch`
  Repeat pieces_{1, 0};  // of a row, which lie apart in NZ or in a transposed cache
  Index piece_bytes_ = 0;
  Index token_stride_ = 0;

  // The present tile.
  Index start_ = 0;
  KeyRange keys_{};
  Index offset_ = 0;  // from `rows_`
  const std::byte* rows_[kDecodeTile];
  KeyRange copied_{};  // the indices that `copied_rows_` was made for
  const std::byte* copied_rows_[kDecodeTile];
  DecodeTile tile_{rows_, 0, padded_channels_, 0, {}};
  DecodeTile copied_tile_{copied_rows_, 0, padded_channels_, 0, {}};
};

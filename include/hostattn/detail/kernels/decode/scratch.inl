// The decode kernel's sizes and scratch memory.

inline constexpr Index kDecodeTile = 64;
inline constexpr Index kMaxDecodeRows = 24;
inline constexpr Index kMinScratchRows = 64;  // it keeps the rows of several KV heads

struct DecodeScratch {
  TaskRow* rows;
  float* queries;  // rows x head size
  float* outputs;  // rows x value size
  float* row_max;
  float* row_sum;
  float* scores;  // rows x one tile
  float* bias;    // the same, from mask tensors
  float* keys;    // one tile, widened
  float* values;
};

inline DecodeScratch lay_out_decode_scratch(Arena& arena, const Geometry& geometry) {
  const Index key_stride = tile_stride(geometry.head_size);
  const Index value_stride = tile_stride(geometry.value_size);
  DecodeScratch scratch{};
  scratch.rows = arena.take<TaskRow>(kMinScratchRows);
  scratch.queries = arena.take<float>(kMinScratchRows * key_stride);
  scratch.outputs = arena.take<float>(kMinScratchRows * value_stride);
  scratch.row_max = arena.take<float>(kMinScratchRows);
  scratch.row_sum = arena.take<float>(kMinScratchRows);
  scratch.scores = arena.take<float>(kMaxDecodeRows * kDecodeTile);
  scratch.bias = arena.take<float>(kMaxDecodeRows * kDecodeTile);
  scratch.keys = arena.take<float>(kDecodeTile * key_stride);
  scratch.values = arena.take<float>(kDecodeTile * value_stride);
  return scratch;
}

inline Index decode_scratch_bytes(const Geometry& geometry, Index /*rows*/) {
  Arena arena;
  lay_out_decode_scratch(arena, geometry);
  return arena.used();
}

// The scratch memory that is left after its first few rows.
inline DecodeScratch skip_rows(DecodeScratch scratch, const Geometry& geometry, Index rows) {
  scratch.rows += rows;
  scratch.queries += rows * tile_stride(geometry.head_size);
  scratch.outputs += rows * tile_stride(geometry.value_size);
  scratch.row_max += rows;
  scratch.row_sum += rows;
  return scratch;
}

// The prefill kernel's sizes and scratch memory.

// Tiles of keys start at multiples of their size, so a row meets the same tiles whatever task it is in.
inline constexpr Index kPrefillTile = 96;    // a multiple of every micro-kernel's height, and of AMX's depth
inline constexpr Index kMaxPanelRows = 32;   // the most rows that a back end holds in its lanes at once
inline constexpr Index kMaxBlockRows = 256;  // the most rows in a task

// The more rows share a widened tile the better, while their queries and outputs stay within 256 KiB of cache.
inline Index max_block_rows(const Geometry& geometry) {
  const Index fitting = 65536 / (geometry.head_size + geometry.value_size);
  return clamp(round_down(fitting, kMaxPanelRows), 64, kMaxBlockRows);
}

struct Scratch {
  TaskRow* rows;
  float* queries;  // rows x head size
  float* outputs;  // rows x value size
  float* row_max;  // per row
  float* row_sum;  // per row
  float* scores;   // one panel x one tile
  float* bias;     // the same, from mask tensors
  float* keys;     // one tile, widened
  float* values;
  float* staging;  // rows on their way into or out of another layout
};

inline Scratch carve_scratch(Arena& arena, const Geometry& geometry, Index item_rows) {
  const Index rows = round_up(item_rows, kMaxPanelRows);
  const Index key_stride = tile_stride(geometry.head_size);
  const Index value_stride = tile_stride(geometry.value_size);
  Scratch scratch{};
  scratch.rows = arena.take<TaskRow>(rows);
  scratch.queries = arena.take<float>(rows * key_stride);
  scratch.outputs = arena.take<float>(rows * value_stride);
  scratch.row_max = arena.take<float>(rows);
  scratch.row_sum = arena.take<float>(rows);
  scratch.scores = arena.take<float>(kMaxPanelRows * kPrefillTile);
  scratch.bias = arena.take<float>(kMaxPanelRows * kPrefillTile);
  scratch.keys = arena.take<float>(kPrefillTile * key_stride);
  scratch.values = arena.take<float>(kPrefillTile * value_stride);
  scratch.staging = arena.take<float>(kMaxPanelRows * most(key_stride, value_stride));
  return scratch;
}

inline Index prefill_scratch_bytes(const Geometry& geometry, Index rows) {
  Arena arena;
  carve_scratch(arena, geometry, rows);
  return arena.used();
}

// The prefill kernel's packed operands and scratch memory. docs/kernels.md draws them.
//
// Operands are arrays of 32-bit words, typed as float. A word holds one f32, two 16-bit or four 8-bit elements that are
// neighbours along a product's depth: the VNNI layout.

// Tiles of keys start at multiples of their size, so a row meets the same tiles whatever task it is in. It is a
// multiple of the micro-kernels' heights, and of AMX's depth of 64 bytes.
inline constexpr Index kPrefillTile = kBlockHeight == 6 ? 96 : 128;

// Packing a tile costs an integer kernel about as much as using it for 40 rows, on Zen 5. So Q blocks are tall.
inline constexpr Index kMaxBlockRows = 512;

// Rows of Q, K and V are read and packed this many at a time.
inline constexpr Index kPackRows = 16;
static_assert(kPrefillTile % kPackRows == 0 && kPackRows % kLanes == 0);

// The left operand of a GEMM: entry (i, k) is words[i * row_stride + k * depth_stride].
struct AOperand {
  const float* words;
  Index row_stride;
  Index depth_stride;
};

// What a panel keeps for each of its rows, between tiles.
struct alignas(kCacheLine) PanelState {
  static constexpr Index kRows = most(kPanelRows, kPackRows);

  float q_scale[kRows];   // turns a row's products with K into scores, together with each key's own scale
  float q_offset[kRows];  // words that cancel the offset of unsigned keys
  float row_max[kRows];
  float row_sum[kRows];
};

// kPanelRows query rows, held in the lanes. So the online softmax has no horizontal step, and no row's arithmetic
// depends on another's.
struct Panel {
  float* queries;  // [word][row]
  float* outputs;  // [channel][row]
  PanelState* state;
};

// What the online softmax of one tile hands to PV: outputs = outputs * rescale + step * (V^T weights).
struct alignas(kCacheLine) TileFactors {
  float tile_max[kPanelRows];  // its input: the largest of the row's scores so far
  float rescale[kPanelRows];
  float step[kPanelRows];  // integer weights only
};

// Flags for a key that the packed tile does not represent: it is not finite, or beyond the compute type's range.
enum Outlier : std::uint8_t { kOutlierKey = 1, kOutlierValue = 2 };

// A tile of K and V, packed once for all the panels of a Q block. Arrays are indexed from the tile's first key.
struct alignas(kCacheLine) PackedTile {
  float k_scale[kPrefillTile];  // these two for integers only
  float v_scale[kPrefillTile];
  std::uint8_t outliers[kPrefillTile];
  bool has_outliers;
  float value_limit;  // a value with a larger element is an outlier
  Matrix keys;        // [key][word]
  Matrix values;      // [word of keys][channel]
};

struct PrefillScratch {
  TaskRow* rows;
  PanelState* states;
  float* queries;
  float* outputs;
  float* scores;  // [key][row] for one panel and one tile, and then its weights
  float* bias;    // [row][key], from mask tensors
  PackedTile* tile;
  float* keys;
  float* values;
  float* staging;  // rows on their way into or out of a packed layout
};

// Each compute type fits in the room that f32 needs.
inline PrefillScratch lay_out_prefill_scratch(Arena& arena, const Geometry& geometry, Index block_rows) {
  const Index rows = round_up(block_rows, kPanelRows);
  const Index key_stride = tile_stride(round_up(geometry.head_size, kCacheLine));
  const Index value_stride = tile_stride(geometry.value_size);
  PrefillScratch scratch{};
  scratch.rows = arena.take<TaskRow>(rows);
  scratch.states = arena.take<PanelState>(rows / kPanelRows);
  scratch.queries = arena.take<float>(rows * round_up(geometry.head_size, kNzBlock));
  scratch.outputs = arena.take<float>(rows * round_up(geometry.value_size, kNzBlock));
  scratch.scores = arena.take<float>(kPrefillTile * kPanelRows);
  scratch.bias = arena.take<float>(kPanelRows * kPrefillTile);
  scratch.tile = arena.take<PackedTile>(1);
  scratch.keys = arena.take<float>(kPrefillTile * key_stride);
  scratch.values = arena.take<float>(kPrefillTile * value_stride);
  scratch.staging = arena.take<float>(kPackRows * most(key_stride, value_stride));
  return scratch;
}

inline Index prefill_scratch_bytes(const Geometry& geometry, Index block_rows) {
  Arena arena;
  lay_out_prefill_scratch(arena, geometry, block_rows);
  return arena.used();
}

// The more rows share a packed tile the better, while their queries and outputs stay in half of a 1 MiB L2 cache.
template <int kPack>
Index max_block_rows(const Geometry& geometry) {
  constexpr Index kWords = (Index{kPack == 1 ? 256 : 640} << 10) / 4;
  const Index fitting = kWords / (divide_up(geometry.head_size, kPack) + geometry.value_size);
  return clamp(round_down(fitting, kPanelRows), 64, kMaxBlockRows);
}

// Transposes whole squares of lanes: `rows` and `columns` of the source are rounded up.
inline void transpose_matrix(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index i = 0; i < rows; i += kLanes) {
    for (Index j = 0; j < columns; j += kLanes) transpose(from[i] + j, from.stride, to[j] + i, to.stride);
  }
}

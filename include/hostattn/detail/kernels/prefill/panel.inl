// A panel is kPanelRows query rows, held in the lanes: its queries are [channel][row], its scores [key][row] and its
// outputs [channel][row]. So the softmax has no horizontal step, and no row's arithmetic depends on another's.
// This file has the steps between prefill's two products that do not depend on the operands' type.

// The left operand of a product: entry (i, k) is words[i * row_stride + k * depth_stride].
struct AOperand {
  const float* words;
  Index row_stride;
  Index depth_stride;

  [[nodiscard]] HOSTATTN_INLINE AOperand from(Index i, Index k) const {
    return {words + i * row_stride + k * depth_stride, row_stride, depth_stride};
  }
};

// Transposes whole squares of lanes: `rows` and `columns` of the source are rounded up.
inline void transpose_matrix(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index i = 0; i < rows; i += kLanes) {
    for (Index j = 0; j < columns; j += kLanes) transpose(from[i] + j, from.stride, to[j] + i, to.stride);
  }
}

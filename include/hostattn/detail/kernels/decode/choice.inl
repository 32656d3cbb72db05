// Which products read a cache. That follows from its element type and head size, the number of rows and what the call
// allows, and never from its layout.

// With fewer rows, dot products gain nothing over f32, which is more precise. Measured on Zen 5.
inline constexpr Index kMinBf16DotRows = 3;
inline constexpr Index kMinIntegerRows = 3;
static_assert(kMinBf16DotRows >= 3, "Bf16Products::prepare_queries needs the room of 3 rows");

// An int8 cache is cheap to widen to f32, so 16-bit integer products are faster only from this many rows, on Zen 3.
inline constexpr Index kMinI16RowsOverInt8 = 6;

// Processors with AMX are slower at bf16's vector dot product than at the two multiply-adds that it replaces.
template <class Dot>
const DecodeProducts* bf16_products([[maybe_unused]] const KernelChoice& kernels) {
  if constexpr (!std::is_void_v<Dot>) {
    if (has_all(kernels.features, kAmx)) return nullptr;
    if (kernels.may_use(Compute::bf16, Dot::kNeeds)) return &kBf16Products<Dot>;
  }
  return nullptr;
}

template <class Ops>
const DecodeProducts* integer_products([[maybe_unused]] const KernelChoice& kernels, [[maybe_unused]] DType dtype,
                                       [[maybe_unused]] Index rows) {
  if constexpr (!std::is_void_v<Ops>) {
    if (!kernels.may_use(kIntegerCompute<typename Ops::Dot>, Ops::Dot::kNeeds)) return nullptr;
    if (dtype == DType::q8_0) return &kIntegerProducts<Ops, q8_0>;
    if (dtype == DType::q4_0) return &kIntegerProducts<Ops, q4_0>;
    const bool pays = Ops::Dot::kPack != 2 || rows >= kMinI16RowsOverInt8;
    if (dtype == DType::int8 && pays) return &kIntegerProducts<Ops, std::int8_t>;
  }
  return nullptr;
}

inline const DecodeProducts* dot_products(const KernelChoice& kernels, DType dtype, Index rows) {
  if (dtype == DType::bf16) return rows >= kMinBf16DotRows ? bf16_products<Bf16Dot>(kernels) : nullptr;
  return rows < kMinIntegerRows ? nullptr : integer_products<DecodeIntegers>(kernels, dtype, rows);
}

// Q8_0, Q4_0 and fp8 take several instructions to widen. Widening in registers is repeated for each group of rows, so
// it serves only a single group; and with fewer than 16 lanes, only Q8_0. Otherwise the tile is widened once, into
// scratch memory.
inline bool is_single_group(Index rows) {
  return (kHasLargeGroups && rows == kLargeGroup) || next_group</*kHasAllLoops=*/false>(rows) == rows;
}

template <class T>
const DecodeProducts* block_products(Index rows) {
  if (rows == 1) return &kOneRowProducts<T>;
  if constexpr (kLanes == kNzBlock || std::is_same_v<T, q8_0>) {
    if (is_single_group(rows)) return &kFloatProducts<T>;
  }
  return &kWidenedProducts<T>;
}

template <class T>
const DecodeProducts* fp8_products([[maybe_unused]] Index channels, [[maybe_unused]] Index rows) {
  if constexpr (kLanes == kNzBlock) {
    if (is_single_group(rows) && channels % kQuerySlot == 0) return &kFp8Products<T>;
  }
  return &kWidenedProducts<T>;
}

template <bool kNarrowTypes = kWidensInRegisters>
const DecodeProducts* float_products(DType dtype, [[maybe_unused]] Index channels, [[maybe_unused]] Index rows) {
  if constexpr (kNarrowTypes) {
    if (dtype == DType::f16) return &kFloatProducts<f16>;
    if (dtype == DType::bf16) return &kFloatProducts<bf16>;
    if (dtype == DType::q8_0) return block_products<q8_0>(rows);
    if (dtype == DType::q4_0) return block_products<q4_0>(rows);
    if (dtype == DType::int8) return &kFloatProducts<std::int8_t>;
    if (dtype == DType::fp8_e4m3) return fp8_products<fp8_e4m3>(channels, rows);
    if (dtype == DType::fp8_e5m2) return fp8_products<fp8_e5m2>(channels, rows);
  }
  return dtype == DType::f32 ? &kFloatProducts<float> : nullptr;
}

// Null if the cache has no products of its own, and so must be widened to f32 a tile at a time.
inline const DecodeProducts* products_for(const KernelChoice& kernels, const CacheRows& cache, Index channels,
                                          Index rows) {
  if (cache.scaling() == Scaling::by_page_and_channel) return nullptr;
  const DType dtype = cache.format().dtype;
  const DecodeProducts* dots = channels % kCodeBlock == 0 ? dot_products(kernels, dtype, rows) : nullptr;
  return dots != nullptr ? dots : float_products(dtype, channels, rows);
}

// The coarser of the compute types of QK and PV. With very few rows, both are f32 all the same.
inline Compute decode_compute(const Problem& problem) {
  if (problem.geometry.batch == 0) return Compute::f32;
  const auto compute_of = [&](const CacheLayout& cache, Index channels) {
    const DecodeProducts* products = products_for(problem.kernels, {cache, 0, 0, 0}, channels, kMaxDecodeRows);
    return products != nullptr ? products->compute : Compute::f32;
  };
  const Compute qk = compute_of(problem.k, problem.geometry.head_size);
  const Compute pv = compute_of(problem.v, problem.geometry.value_size);
  return precision_of(qk) < precision_of(pv) ? pv : qk;
}

// The time for one key, as a fixed part and a part for each row. Measured on Zen 5 with AVX-512, for a head size of 128
// and a cache in memory, in tenths of a nanosecond.
struct KeyTime {
  Index fixed;
  Index per_row;

  // With narrower vectors the rows cost more, while memory does not.
  [[nodiscard]] Index of(Index rows) const { return fixed * most(kLanes, 8) / 16 + per_row * rows; }
};

// In the order of Compute: f32, i16, bf16 and i8.
inline constexpr KeyTime kDecodeTimes[] = {{150, 33}, {150, 22}, {250, 17}, {100, 19}};
inline constexpr KeyTime kPrefillTimes[] = {{400, 26}, {460, 14}, {450, 12}, {330, 12}};

// Decode in f32 over any type but f32 and f16, whose widening competes with the multiply-adds. Measured on Zen 3.
inline constexpr KeyTime kWideningDecodeTime{240, 33};

inline KeyTime decode_time(const Problem& problem) {
  const Compute compute = decode_compute(problem);
  const DType dtype = problem.geometry.batch != 0 ? view_of(problem.k, 0).dtype : DType::f32;
  const bool widens = compute == Compute::f32 && dtype != DType::f32 && dtype != DType::f16;
  return widens ? kWideningDecodeTime : kDecodeTimes[static_cast<int>(compute)];
}

// On plain AVX-512, integer products take as many instructions as f32's.
inline KeyTime prefill_time(const PrefillKernel& kernel) {
  return kPrefillTimes[static_cast<int>(kernel.needs == kAvx512 ? Compute::f32 : kernel.compute)];
}

// The prefill kernel has the cheaper rows, but pays to pack each tile, and for whole vectors of rows. Choosing by time
// leaves no step just past such a vector.
inline bool decode_is_faster(const Problem& problem, Index rows) {
  if (rows <= 8) return true;
  return decode_time(problem).of(rows) <= prefill_time(*problem.kernels.prefill).of(round_up(rows, most(kLanes, 8)));
}

// exp, tanh and a few other functions of vectors, made of the vocabulary alone.

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Where a row's running maximum starts. It is finite, so that `score - maximum` is never infinity minus infinity.
inline constexpr float kLowest = std::numeric_limits<float>::lowest();

HOSTATTN_INLINE Vec zeros() { return splat(0.0F); }

HOSTATTN_INLINE float first_lane(Vec x) {
  float lanes[kLanes];
  store(lanes, x);
  return lanes[0];
}

// first, first + 1, ...
HOSTATTN_INLINE Vec counting_from(Index first) {
  constexpr float kCount[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return splat(static_cast<float>(first)) + load(kCount);
}

HOSTATTN_INLINE Vec magnitude(Vec x) { return max(zeros() - x, x); }

// `inside` where begin <= key < end, and `outside` elsewhere.
HOSTATTN_INLINE Vec select_range(Vec key, Vec begin, Vec end, Vec inside, Vec outside) {
  return select(less(key, begin), outside, select(less(key, end), inside, outside));
}

// A bias of -inf hides even a NaN.
HOSTATTN_INLINE Vec add_bias(Vec score, Vec bias) { return select(differ(bias, splat(kHidden)), score + bias, bias); }

inline constexpr float kLog2OfE = 1.44269504F;

// Polynomials for the slope (2^r - 1) / r, highest power first, so that 2^0 is exactly 1. tools/fit_polynomials.py fits
// them. On 0 <= r <= 1 they give 2^r to the relative errors shown. An exponential need be no better than the product
// that uses its result.
inline constexpr float kExp2Degree2[] = {0.32990846F, 0.665974319F};                                // 2.1e-3
inline constexpr float kExp2Degree3[] = {0.0770610422F, 0.227651522F, 0.695115328F};                // 8.6e-5
inline constexpr float kExp2Degree4[] = {0.0134256044F, 0.0522442088F, 0.241279393F, 0.69304496F};  // 2.9e-6
inline constexpr float kExp2Degree5[] = {0.0018669772F, 0.00901735388F, 0.0557996817F, 0.240164518F,
                                         0.693151295F};  // 8.6e-8

// For tanh: the slope itself to 2e-8, on |r| <= 1/2.
inline constexpr float kFineExp2Slope[] = {0.000154035137F, 0.00133906794F, 0.00961823761F,
                                           0.055503577F,    0.240226492F,   0.693147182F};

// The vectors take each step together: one chain of multiply-adds after another would fill the processor's scheduler.
template <std::size_t kTerms, std::size_t kCount>
HOSTATTN_INLINE void evaluate(const float (&polynomial)[kTerms], const Vec (&x)[kCount], Vec (&y)[kCount]) {
  HOSTATTN_UNROLL
  for (std::size_t term = 0; term < kTerms; ++term) {
    const Vec coefficient = splat(polynomial[term]);
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) y[i] = term == 0 ? coefficient : multiply_add(y[i], x[i], coefficient);
  }
}

// 2^x for x <= 0, in place, with one of the polynomials above. It is exactly 1 at 0 and NaN for NaN. In the kernels'
// floating-point mode it is exactly 0 below 2^-126, and at -inf.
template <std::size_t kCount, std::size_t kTerms>
HOSTATTN_INLINE void exp2_nonpositive(Vec (&x)[kCount], const float (&polynomial)[kTerms]) {
  Vec whole[kCount];
  Vec fraction[kCount];
  HOSTATTN_UNROLL
  for (std::size_t i = 0; i < kCount; ++i) fraction[i] = split_exponent(x[i], whole[i]);
  evaluate(polynomial, fraction, x);
  HOSTATTN_UNROLL
  for (std::size_t i = 0; i < kCount; ++i) {
    x[i] = times_power_of_two(multiply_add(fraction[i], x[i], splat(1.0F)), whole[i]);
  }
}

// e^x, likewise.
template <std::size_t kCount, std::size_t kTerms>
HOSTATTN_INLINE void exp_nonpositive(Vec (&x)[kCount], const float (&polynomial)[kTerms]) {
  HOSTATTN_UNROLL
  for (Vec& each : x) each = each * splat(kLog2OfE);
  exp2_nonpositive(x, polynomial);
}

// As precise as f32.
template <std::size_t kCount>
HOSTATTN_INLINE void exp_nonpositive(Vec (&x)[kCount]) {
  exp_nonpositive(x, kExp2Degree5);
}

HOSTATTN_INLINE Vec exp_nonpositive(Vec x) {
  Vec one[] = {x};
  exp_nonpositive(one);
  return one[0];
}

HOSTATTN_INLINE float exp_of_difference(float smaller, float larger) {
  return first_lane(exp_nonpositive(splat(smaller - larger)));
}

// log2 x to 1.6e-05, for 2^-60 <= x <= 2^60. Read as an integer, a float is its logarithm with straight lines between
// the powers of two, and a polynomial bends those.
HOSTATTN_INLINE Vec rough_log2(Vec x) {
  constexpr float kBend[] = {-0.0451490618F, 0.148426667F, -0.26717943F, 0.441917032F};
  const Vec straight = multiply_add(to_float(as_ints(x)), splat(0x1p-23F), splat(-127.0F));
  Vec whole;
  const Vec fraction[] = {split_exponent(straight - splat(64.0F), whole)};
  Vec bend[1];
  evaluate(kBend, fraction, bend);
  return multiply_add(fraction[0] * (splat(1.0F) - fraction[0]), bend[0], straight);
}

// cap * tanh(score / cap). With m = e^(-2|x|) - 1, tanh |x| = -m / (m + 2); computing m without a subtraction near 0
// keeps the digits of scores that are far below the cap.
struct Softcap {
  float cap;
  float to_exponent;

  explicit Softcap(float limit) : cap(limit), to_exponent(limit != 0 ? -2 * kLog2OfE / limit : 0) {}

  // In place, on a whole number of vectors.
  void apply(float* scores, Index count) const {
    constexpr Index kTogether = 4;
    Index i = 0;
    for (; i + kTogether * kLanes <= count; i += kTogether * kLanes) apply_to_vectors<kTogether>(scores + i);
    for (; i < count; i += kLanes) apply_to_vectors<1>(scores + i);
  }

 private:
  template <std::size_t kCount>
  HOSTATTN_INLINE void apply_to_vectors(float* scores) const {
    Vec n[kCount];
    Vec r[kCount];
    Vec slope[kCount];
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) {
      // tanh is 1 from 2^-30 on.
      const Vec exponent = max(splat(-30.0F), magnitude(load(scores + i * kLanes)) * splat(to_exponent));
      n[i] = round(exponent);
      r[i] = exponent - n[i];
    }
    evaluate(kFineExp2Slope, r, slope);
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) {
      const Vec power = times_power_of_two(splat(1.0F), n[i]);
      const Vec m = multiply_add(power * r[i], slope[i], power - splat(1.0F));
      const Vec signed_cap = select(less(load(scores + i * kLanes), zeros()), splat(cap), splat(-cap));
      store(scores + i * kLanes, m / (m + splat(2.0F)) * signed_cap);
    }
  }
};

// exp, tanh and a few other functions of vectors, made of the vocabulary alone.

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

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

// (2^r - 1) / r for |r| <= 1/2: a minimax polynomial, with a relative error of 1.1e-8 before rounding.
HOSTATTN_INLINE Vec exp2_slope(Vec r) {
  Vec sum = multiply_add(r, splat(0.000154035122F), splat(0.00133907353F));
  sum = multiply_add(r, sum, splat(0.00961823761F));
  sum = multiply_add(r, sum, splat(0.0555035733F));
  sum = multiply_add(r, sum, splat(0.240226492F));
  return multiply_add(r, sum, splat(0.693147182F));
}

// e^x for x <= 0. It is exactly 1 at 0, exactly 0 below 2^-125 and at -inf, and NaN for NaN.
HOSTATTN_INLINE Vec exp_nonpositive(Vec x) {
  const Vec n = round(x * splat(kLog2OfE));
  const Vec r = multiply_add(x, splat(kLog2OfE), zeros() - n);
  const Vec power = times_power_of_two(multiply_add(r, exp2_slope(r), splat(1.0F)), n);
  return select(less(x, splat(-125 / kLog2OfE)), zeros(), power);
}

inline float exp_of_difference(float smaller, float larger) {
  return first_lane(exp_nonpositive(splat(smaller - larger)));
}

// cap * tanh(score / cap). With m = e^(-2|x|) - 1, tanh |x| = -m / (m + 2); computing m without a subtraction near 0
// keeps the digits of scores that are far below the cap.
struct Softcap {
  float cap;
  float to_exponent;

  explicit Softcap(float limit) : cap(limit), to_exponent(limit != 0 ? -2 * kLog2OfE / limit : 0) {}

  HOSTATTN_INLINE Vec operator()(Vec score) const {
    const Vec exponent = max(splat(-30.0F), magnitude(score) * splat(to_exponent));  // tanh is 1 from there on
    const Vec n = round(exponent);
    const Vec r = exponent - n;
    const Vec power = times_power_of_two(splat(1.0F), n);
    const Vec m = multiply_add(power * r, exp2_slope(r), power - splat(1.0F));
    return m / (m + splat(2.0F)) * select(less(score, zeros()), splat(cap), splat(-cap));
  }
};

"""Fits the polynomials of kernels/common/vector_math.inl, and prints each with its largest error.

Those for exp approximate the slope s(r) = (2^r - 1) / r, so that 1 + r s(r) is exactly 1 at r = 0. It needs only numpy.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def samples_from(low: float) -> Floats:
    """Even steps over [low, low + 1], which avoid its ends and 0."""
    return np.asarray(low + (np.arange(2000) + 0.5) / 2000, dtype=np.float64)


def minimax(r: Floats, target: Floats, weight: Floats, terms: int) -> Floats:
    """The polynomial p, highest power first, that minimises max |weight * (p(r) - target)|. Lawson's iteration."""
    basis = np.vander(r, terms) * weight[:, None]
    share = np.ones_like(r)
    for _ in range(2000):
        root = np.sqrt(share)
        fitted = np.linalg.lstsq(basis * root[:, None], target * weight * root, rcond=None)[0]
        share *= np.abs(basis @ fitted - target * weight)
        share /= share.sum()
    return np.asarray(fitted.astype(np.float32), dtype=np.float64)


def show(name: str, fitted: Floats, r: Floats, target: Floats, weight: Floats) -> None:
    error = np.abs(weight * (np.polyval(fitted, r) - target)).max()
    print(f"{name}: {{{', '.join(f'{c:.9g}F' for c in fitted)}}}, to {error:.1e}")


def report(name: str, low: float, terms: int, fits_slope: bool) -> None:
    """Fits on [low, low + 1], for the least relative error of the slope itself or of 2^r."""
    r = samples_from(low)
    slope = np.expm1(r * np.log(2)) / r
    weight = 1 / slope if fits_slope else r / np.exp2(r)
    show(name, minimax(r, slope, weight, terms), r, slope, weight)


def report_log2(terms: int) -> None:
    """Fits p for the least absolute error of log2(1 + f) = f + f (1 - f) p(f), which is exact at powers of two."""
    f = samples_from(0)
    weight = f * (1 - f)
    target = (np.log2(1 + f) - f) / weight
    show("log2", minimax(f, target, weight, terms), f, target, weight)


if __name__ == "__main__":
    for degree in range(2, 6):
        report(f"2^r of degree {degree}", 0, degree, fits_slope=False)
    report("the slope, for tanh", -0.5, 6, fits_slope=True)
    report_log2(4)

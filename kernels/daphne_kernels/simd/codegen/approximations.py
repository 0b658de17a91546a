"""The constants and polynomials of `vector_math`, for each float type."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

GELU_LIMIT = 13.0  # where the normal tail is nearest to 2^-127


class Format(NamedTuple):
    """What the functions need to know of a float type."""

    mantissa_bits: int
    bias: int
    # ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
    ln2: tuple[float, float]
    exp_range: tuple[int, int]  # beyond it, exp is 0 or infinite
    exp_series: list[float]  # of (exp(r) - 1 - r) / r^2, for r within ln 2 / 2 of 0
    log_terms: int
    erf_terms: int
    erfc_limit: float  # where erfc has become 0
    erfc_pivot: float
    erfc_degree: int


FORMATS = {
    4: Format(
        mantissa_bits=23,
        bias=127,
        ln2=(355 / 512, math.log(2) - 355 / 512),
        exp_range=(-105, 89),
        exp_series=[0.49999994, 0.16666521, 0.04166839, 0.008368736, 0.001381456],  # minimax
        log_terms=4,
        erf_terms=6,
        erfc_limit=10.2,
        erfc_pivot=2.5,
        erfc_degree=8,
    ),
    8: Format(
        mantissa_bits=52,
        bias=1023,
        ln2=(math.floor(math.log(2) * 2**32) / 2**32, 1.9082149292705877e-10),
        exp_range=(-746, 710),
        exp_series=[1 / math.factorial(n) for n in range(2, 14)],
        log_terms=10,
        erf_terms=12,
        erfc_limit=28,
        erfc_pivot=4,
        erfc_degree=22,
    ),
}


def _erfcx(z: float) -> float:
    """exp(z^2) erfc(z), by its continued fraction where that converges quickly."""
    if z < 1.5:
        return math.exp(z * z) * math.erfc(z)
    rest = z
    for n in range(20 + int(300 / z**2), 0, -1):
        rest = z + n / 2 / rest
    return 1 / math.sqrt(math.pi) / rest


@functools.cache
def scaled_erfc(pivot: float, limit: float, degree: int) -> list[float]:
    """The coefficients of (z + pivot) erfcx(z), which is smooth in (z - pivot) / (z + pivot)."""
    top = (limit - pivot) / (limit + pivot)
    mapped = (chebyshev.chebpts1(300) + 1) * (top + 1) / 2 - 1
    scaled = np.array([(z + pivot) * _erfcx(z) for z in pivot * (1 + mapped) / (1 - mapped)])
    fit = Chebyshev.fit(mapped, scaled, degree).convert(kind=Polynomial)
    # Once more on what is left, which removes the rounding errors of the first fit.
    fit += Chebyshev.fit(mapped, scaled - fit(mapped), degree).convert(kind=Polynomial)
    return list(map(float, fit.coef))


@functools.cache
def normal_tail() -> tuple[list[float], list[float]]:
    """For f32: the coefficients of log2 of the normal CDF below 0, and those of 2^r near 0."""
    x = -GELU_LIMIT * (chebyshev.chebpts1(300) + 1) / 2
    logs = np.log2([math.erfc(-each / math.sqrt(2)) / 2 for each in x])
    tail = Chebyshev.fit(x, (logs + 1) / x, 11, w=x / (1 + x * x)).convert(kind=Polynomial)
    r = chebyshev.chebpts1(50) / 2
    power = Polynomial.fit(r, (2**r - 1) / r, 4, w=r / 2**r).convert()
    return [-1, *map(float, tail.coef)], [1, *map(float, power.coef)]

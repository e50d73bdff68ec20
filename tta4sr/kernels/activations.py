"""Functions of each lane of a vector, as exact as float32 allows."""

import math
from typing import Any

from tta4sr.kernels.compiling import helper
from tta4sr.kernels.vectors import binary_exponent, clamp, multiply_add, power_of_two, rounded

_LN2_HIGH = 0.693359375  # few bits, so that its product with a whole number is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# The normal CDF is 1/2 + z P(z^2) / Q(z^2) within 1e-7: a minimax fit on |z| <= 5.4.
_LIMIT = 5.4
_P = 6.76245934e-6, 3.73086875e-4, 5.90622049e-3, 0.0548985166, 0.398941715
_Q = 5.63372421e-7, 1.33875522e-4, 3.04655521e-3, 0.0405324186, 0.304267786


@helper
def exp(x: Any) -> Any:
    """2^n e^r with a small r, by Taylor's series. It stops at e^±60, where nothing is subnormal."""
    x = clamp(x, -60, 60)
    n = rounded(x * math.log2(math.e))
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    high = ((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24
    return ((((high * r + 1 / 6) * r + 0.5) * r + 1) * r + 1) * power_of_two(n)


@helper
def log(x: Any) -> Any:
    """Of 2^n m with m near 1, by the series of 2 artanh. For x up to 2^126, and exactly 0 at 1."""
    n = binary_exponent(x * math.sqrt(2))
    m = x * power_of_two(0 - n)
    s = (m - 1) / (m + 1)
    u = s * s
    return s * ((((u * (2 / 9) + 2 / 7) * u + 2 / 5) * u + 2 / 3) * u + 2) + n * math.log(2)


@helper
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(0 - x))


@helper
def gelu(x: Any) -> Any:
    z = clamp(x, -_LIMIT, _LIMIT)
    u = z * z
    p = (((_P[0] * u + _P[1]) * u + _P[2]) * u + _P[3]) * u + _P[4]
    q = ((((_Q[0] * u + _Q[1]) * u + _Q[2]) * u + _Q[3]) * u + _Q[4]) * u + 1
    return x * (0.5 + z * p / q)

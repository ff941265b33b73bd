"""The formula of each element-wise op of PyTorch, in the few functions that our kernel has.

Each takes the op's own arguments, with a formula in place of every tensor and number.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pys2s.graph.generic_ops import Formula
from pys2s.tracing.refusals import refuse

_LARGEST = float(np.finfo(np.float32).max)


def number(value: float) -> Formula:
    return ("constant", float(value))


def _function(name: str) -> Callable[..., Formula]:
    return lambda *inputs: (name, *inputs)


MINUS_ONE, ZERO, HALF, ONE = map(number, (-1, 0, 0.5, 1))
_SOFTPLUS_LIMIT, _USUAL_SLOPE = number(20), number(0.01)
add, subtract, multiply, divide = map(_function, ("add", "subtract", "multiply", "divide"))
maximum, less, less_equal, equal = map(_function, ("maximum", "less", "less_equal", "equal"))
where, exp, log, sqrt, floor = map(_function, ("where", "exp", "log", "sqrt", "floor"))
tanh, sigmoid, gelu, sin = map(_function, ("tanh", "sigmoid", "gelu", "sin"))


def negative(x: Formula) -> Formula:
    return subtract(ZERO, x)


def is_false(x: Formula) -> Formula:
    return equal(x, ZERO)


def is_true(x: Formula) -> Formula:
    return where(x, ONE, ZERO)


def differs(x: Formula, y: Formula) -> Formula:
    return is_false(equal(x, y))


def minimum(x: Formula, y: Formula) -> Formula:
    return negative(maximum(negative(x), negative(y)))


def absolute(x: Formula) -> Formula:
    return maximum(x, negative(x))


def truncate(x: Formula) -> Formula:
    return where(less(x, ZERO), negative(floor(negative(x))), floor(x))


def _scaled(x: Formula, factor: Formula) -> Formula:
    return x if factor == ONE else multiply(x, factor)


def _divide(x: Formula, y: Formula, rounding_mode: str | None = None) -> Formula:
    if rounding_mode is None:
        return divide(x, y)
    return floor(divide(x, y)) if rounding_mode == "floor" else truncate(divide(x, y))


def _clamp(x: Formula, min: Formula | None = None, max: Formula | None = None) -> Formula:
    x = maximum(x, min) if min else x
    return minimum(x, max) if max else x


def power(x: Formula, exponent: Formula) -> Formula:
    value = exponent[1] if exponent[0] == "constant" else math.nan
    if value < 0:
        return divide(ONE, power(x, number(-value)))
    if value in (1, 2, 3, 4):
        return x if value == 1 else multiply(power(x, number(value - 1)), x)
    if value == 0.5:
        return sqrt(x)
    # A negative base has only whole exponents, and an odd one keeps its sign.
    size = where(exponent, exp(multiply(log(absolute(x)), exponent)), ONE)
    is_even = equal(floor(multiply(exponent, HALF)), multiply(exponent, HALF))
    return where(less(x, ZERO), where(is_even, size, negative(size)), size)


def _gelu(x: Formula, approximate: str = "none") -> Formula:
    if approximate == "none":
        return gelu(x)
    cubic = add(multiply(multiply(x, x), number(0.0713548163)), number(1.59576912))
    return multiply(x, sigmoid(multiply(x, cubic)))


def _near_zero(x: Formula, second: float, third: float, elsewhere: Formula) -> Formula:
    """Returns x + second * x² + third * x³ for a small x, which adding it to 1 would round away."""
    series = multiply(x, add(ONE, multiply(x, add(number(second), multiply(x, number(third))))))
    return where(less(multiply(x, x), number(1e-4)), series, elsewhere)


def _log1p(x: Formula) -> Formula:
    return _near_zero(x, -1 / 2, 1 / 3, log(add(ONE, x)))


def _erf(x: Formula) -> Formula:
    # gelu(y) is y * (1 + erf(y / √2)) / 2.
    y = multiply(_clamp(x, number(-6), number(6)), number(math.sqrt(2)))
    slope = number(2 / math.sqrt(math.pi))
    from_gelu = subtract(divide(gelu(y), multiply(y, HALF)), ONE)
    return where(less(multiply(x, x), number(1e-6)), multiply(x, slope), from_gelu)


def _round(x: Formula, decimals: Formula = ZERO) -> Formula:
    if decimals != ZERO:
        refuse("it rounds to a number of decimals")
    nearest_even = multiply(floor(add(multiply(x, HALF), HALF)), number(2))
    return where(equal(subtract(x, floor(x)), HALF), nearest_even, floor(add(x, HALF)))


def _nan_to_num(
    x: Formula,
    nan: Formula | None = None,
    posinf: Formula | None = None,
    neginf: Formula | None = None,
) -> Formula:
    finite = where(equal(x, number(math.inf)), posinf or number(_LARGEST), x)
    finite = where(equal(x, number(-math.inf)), neginf or number(-_LARGEST), finite)
    return where(equal(x, x), finite, nan or ZERO)


def _log_add_exp(x: Formula, y: Formula) -> Formula:
    # Equal infinities have no difference to take.
    gap = where(equal(x, y), ZERO, absolute(subtract(x, y)))
    return add(maximum(x, y), log(add(ONE, exp(negative(gap)))))


def _softplus(x: Formula, beta: Formula = ONE, threshold: Formula = _SOFTPLUS_LIMIT) -> Formula:
    scaled = _scaled(x, beta)
    return where(less(threshold, scaled), x, divide(_log1p(exp(scaled)), beta))


def _elu(
    x: Formula, alpha: Formula = ONE, scale: Formula = ONE, input_scale: Formula = ONE
) -> Formula:
    below = _scaled(subtract(exp(_scaled(x, input_scale)), ONE), alpha)
    return _scaled(where(less(ZERO, x), x, below), scale)


def _leaky(x: Formula, negative_slope: Formula = _USUAL_SLOPE) -> Formula:
    return where(less(x, ZERO), multiply(x, negative_slope), x)


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=ONE: add(x, _scaled(y, alpha)),
    "sub": lambda x, y, alpha=ONE: subtract(x, _scaled(y, alpha)),
    "rsub": lambda x, y, alpha=ONE: subtract(y, _scaled(x, alpha)),
    "mul": multiply,
    "div": _divide,
    "floor_divide": lambda x, y: floor(divide(x, y)),
    "remainder": lambda x, y: subtract(x, multiply(y, floor(divide(x, y)))),
    "neg": negative,
    "reciprocal": lambda x: divide(ONE, x),
    "abs": absolute,
    "sign": lambda x: subtract(less(ZERO, x), less(x, ZERO)),
    "floor": floor,
    "ceil": lambda x: negative(floor(negative(x))),
    "trunc": truncate,
    "round": _round,
    "nan_to_num": _nan_to_num,
    "pow": power,
    "sqrt": sqrt,
    "rsqrt": lambda x: divide(ONE, sqrt(x)),
    "exp": exp,
    "expm1": lambda x: _near_zero(x, 1 / 2, 1 / 6, subtract(exp(x), ONE)),
    "log": log,
    "log1p": _log1p,
    "erf": _erf,
    "logaddexp": _log_add_exp,
    "sin": sin,
    "cos": lambda x: sin(add(x, number(math.pi / 2))),
    "addcmul": lambda x, y, z, value=ONE: add(x, _scaled(multiply(y, z), value)),
    "addcdiv": lambda x, y, z, value=ONE: add(x, _scaled(divide(y, z), value)),
    "lerp": lambda x, y, share: add(x, multiply(share, subtract(y, x))),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "lt": less,
    "le": less_equal,
    "gt": lambda x, y: less(y, x),
    "ge": lambda x, y: less_equal(y, x),
    "eq": equal,
    "ne": differs,
    "isnan": lambda x: differs(x, x),
    "isinf": lambda x: equal(absolute(x), number(math.inf)),
    "logical_not": is_false,
    "logical_and": lambda x, y: where(x, is_true(y), ZERO),
    "logical_or": lambda x, y: where(x, ONE, is_true(y)),
    "logical_xor": lambda x, y: differs(is_true(x), is_true(y)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: negative(_log_add_exp(ZERO, negative(x))),
    "relu": lambda x: maximum(x, ZERO),
    "leaky_relu": _leaky,
    "_prelu_kernel": _leaky,
    "threshold": lambda x, limit, value: where(less_equal(x, limit), value, x),
    "hardtanh": lambda x, low=MINUS_ONE, high=ONE: _clamp(x, low, high),
    "elu": _elu,
    "gelu": _gelu,
    "silu": lambda x: multiply(x, sigmoid(x)),
    "mish": lambda x: multiply(x, tanh(_softplus(x))),
    "softplus": _softplus,
}

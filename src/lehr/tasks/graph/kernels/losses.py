"""The functions of `losses`, for one question, with their slopes.

In `scores`, the answer's comes first, and that of a negative which does not count is `NEVER`.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from lehr.tasks.graph.kernels.rows import ZERO, Array, inlined, vectorised

f4 = np.float32
NEVER, ONE = f4(-1e30), f4(1)


@intrinsic
def _power_of_two(typing: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int32)
        biased = builder.add(builder.fptosi(arguments[0], word), word(127))
        return builder.bitcast(builder.shl(biased, word(23)), arguments[0].type)

    return types.float32(types.float32), generate


@inlined
def _exp(x: np.float32) -> np.float32:
    """For x ≤ 0, in a form that the compiler vectorises. What is below e⁻⁴⁰ is 0, or its square would be denormal."""
    kept = x if x > f4(-40) else f4(-40)
    twos = np.rint(kept * f4(1.4426950408889634))
    r = (x if x != x else kept) - twos * f4(0.6931471805599453)
    series = f4(1 / 24) + r * (f4(1 / 120) + r * f4(1 / 720))
    series = ONE + r * (ONE + r * (f4(1 / 2) + r * (f4(1 / 6) + r * series)))
    return ZERO if x < f4(-40) else series * _power_of_two(twos)


@inlined
def _softplus_and_sigmoid(x: np.float32) -> tuple[np.float32, np.float32]:
    """log(1 + e) is 2 artanh(z), where z = e / (2 + e) is at most a third."""
    e = _exp(-abs(x))
    z = e / (f4(2) + e)
    s = z * z
    artanh = z * (ONE + s * (f4(1 / 3) + s * (f4(1 / 5) + s * (f4(1 / 7) + s * (f4(1 / 9) + s * f4(1 / 11))))))
    return (x if x > 0 else ZERO) + f4(2) * artanh, (ONE if x > 0 else e) / (ONE + e)


@njit(fastmath=True)  # it vectorises only if it may ignore NaN, which the exponentials then pass on
def _highest(scores: Array) -> np.float32:
    highest = NEVER / f4(2)
    for j in range(len(scores)):
        highest = scores[j] if scores[j] > highest else highest
    return highest


@vectorised
def exponentials(scores: Array, temperature: np.float32, out: Array) -> tuple[np.float32, np.float32]:
    """Fills `out` with exp((score − the highest) / temperature), and gives the highest and their sum."""
    highest, total, sharpness = _highest(scores), ZERO, ONE / temperature
    for j in range(len(scores)):
        out[j] = _exp((scores[j] - highest) * sharpness)
        total += out[j]
    return highest, total


@vectorised
def margin_ranking(scores: Array, margin: np.float32, slopes: Array) -> np.float32:
    total, count, bar = ZERO, ZERO, scores[0] - margin
    negatives, theirs = scores[1:], slopes[1:]
    for j in range(len(negatives)):
        theirs[j] = ZERO if negatives[j] <= bar else ONE
        total += ZERO if negatives[j] <= bar else negatives[j] - bar
        count += theirs[j]
    slopes[0] = -count
    return total


@vectorised
def self_adversarial(scores: Array, margin: np.float32, temperature: np.float32, slopes: Array) -> np.float32:
    negatives, theirs = scores[1:], slopes[1:]
    weights = exponentials(negatives, temperature, theirs)[1]
    share = ZERO if weights == 0 else f4(0.5) / weights
    total, slope = _softplus_and_sigmoid(-margin - scores[0])
    total, slopes[0] = total / f4(2), -slope / f4(2)
    for j in range(len(negatives)):
        term, slope = _softplus_and_sigmoid(margin + negatives[j])
        total += share * theirs[j] * term
        theirs[j] *= share * slope
    return total


@vectorised
def cross_entropy(scores: Array, temperature: np.float32, slopes: Array) -> np.float32:
    highest, total = exponentials(scores, temperature, slopes)
    share = ONE / (total * temperature)
    slopes[0] -= total
    for j in range(len(scores)):
        slopes[j] *= share
    return np.log(total) + (highest - scores[0]) / temperature

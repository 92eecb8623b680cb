"""How sure a share, or a difference between two, can be. No I/O.

Repeats of one case tend to agree, so the unit here is the case: more repeats sharpen each case's share, and only more
cases narrow an interval.
"""

import collections
import math
from collections.abc import Iterable

NOISE_LEVEL = 0.05
FEWEST_TO_TELL = math.ceil(math.log2(2 / NOISE_LEVEL))
"""With fewer cases that differ, not even a clean sweep is beyond the noise."""
_Z = 1.959964


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's, at 95%. It also holds for a mean of shares, which varies no more than passes and failures do."""
    weight = _Z**2 / count
    middle = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return round(max(0.0, middle - half), 4), round(min(1.0, middle + half), 4)


def chance_of(differences: Iterable[int]) -> float:
    """The exact two-sided p-value of a paired permutation test: how often random signs give a total as large."""
    steps = [each for each in differences if each]
    totals = {0: 1.0}
    for step in steps:
        following: dict[int, float] = collections.defaultdict(float)
        for total, chance in totals.items():
            following[total + step] += chance / 2
            following[total - step] += chance / 2
        totals = following
    seen = abs(sum(steps))
    return min(1.0, sum(chance for total, chance in totals.items() if abs(total) >= seen))

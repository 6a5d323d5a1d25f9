"""Means with 95% confidence intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np
from scipy import special

from coinrace.envs.records import Array

# With fewer deviating episodes than this, an interval based on their sample variance is too narrow.
MIN_RELIABLE_DEVIATIONS = 30
_TAIL_PROBABILITY = 0.025


class EstimateRecord(TypedDict):
    """The JSON form of an `Estimate` or a `Proportion`."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval.

    Attributes:
        mean: The sample mean.
        low: The interval's lower bound.
        high: The interval's upper bound.
    """

    mean: float
    low: float
    high: float

    def to_json(self) -> dict[str, float]:
        """Convert the estimate to JSON-compatible values.

        Returns:
            A dict with the keys `mean`, `low` and `high`.
        """
        return {"mean": self.mean, "low": self.low, "high": self.high}


class Proportion(float):
    """A fraction of the episodes: a float that also has the attributes of an `Estimate`.

    Attributes:
        low: The lower bound of the 95% Clopper-Pearson interval.
        high: Its upper bound.
    """

    low: float
    high: float

    @classmethod
    def from_flags(cls, flags: Array) -> Self:
        """Estimate a proportion.

        Args:
            flags: One boolean for each episode.

        Returns:
            The fraction of `flags` that are true, with its interval.
        """
        success_count = int(np.count_nonzero(flags))
        proportion = cls(success_count / len(flags))
        proportion.low, proportion.high = compute_proportion_bounds(success_count, len(flags))
        return proportion

    @property
    def mean(self) -> float:
        """The fraction as a plain float."""
        return float(self)

    def to_json(self) -> dict[str, float]:
        """Convert the proportion to JSON-compatible values.

        Returns:
            A dict with the keys `mean`, `low` and `high`.
        """
        return {"mean": self.mean, "low": self.low, "high": self.high}


def compute_proportion_bounds(success_count: float, trial_count: int) -> tuple[float, float]:
    """Return the lower and upper bound of Clopper and Pearson's exact 95% interval."""
    failure_count = trial_count - success_count
    low = 0.0
    high = 1.0
    if success_count > 0:
        low = float(special.betaincinv(success_count, failure_count + 1, _TAIL_PROBABILITY))
    if failure_count > 0:
        high = float(special.betaincinv(success_count + 1, failure_count, 1 - _TAIL_PROBABILITY))
    return low, high


def compute_t_quantile(sample_count: int) -> float:
    """Return the 97.5% quantile of Student's t distribution with `sample_count` - 1 degrees of freedom."""
    return float(special.stdtrit(sample_count - 1, 1 - _TAIL_PROBABILITY))


def estimate_mean(values: Array) -> Estimate:
    """Estimate a mean with Student's interval, shifted for skewness (Johnson, 1978).

    Search costs have a long right tail. With n values, skewness g and Student's quantile t, the interval is
    mean + (shift ± t) · standard error, where shift = g · (2t² + 1) / (6√n), clipped to ±t/2.

    Args:
        values: At least two independent samples.

    Returns:
        The sample mean and its 95% interval.
    """
    count = len(values)
    mean = float(values.mean())
    std = float(values.std(ddof=1))
    if std <= 1e-12 * abs(mean):
        return Estimate(mean, mean, mean)
    quantile = compute_t_quantile(count)
    skewness = float(np.mean(((values - mean) / std) ** 3))
    shift = float(np.clip(skewness * (2 * quantile**2 + 1) / (6 * count**0.5), -quantile / 2, quantile / 2))
    standard_error = std / count**0.5
    low = mean + (shift - quantile) * standard_error
    high = mean + (shift + quantile) * standard_error
    return Estimate(mean, low, high)


def estimate_gap(gaps: Array, deviation_count: int, episode_cost: float) -> Estimate:
    """Estimate the mean gap, with an interval that keeps its coverage when few episodes, or none, deviate.

    This is Fay and Feuer's gamma interval for a sum of rare weighted events. The upper bound allows for one
    unobserved deviation of size max(largest observed, episode_cost / (1 + deviation_count)²). With many
    deviations it converges to the usual interval.

    Args:
        gaps: The gap of each episode.
        deviation_count: The number of episodes with a suboptimal action.
        episode_cost: The scale of an unobserved deviation; 0 for an agent that is proven optimal.

    Returns:
        The mean gap and its 95% interval.
    """
    count = len(gaps)
    mean = float(gaps.mean())
    min_gap = float(gaps.min())
    excess = mean - min_gap
    variance = float(gaps.var(ddof=1)) / count
    unobserved = max(float(gaps.max()) - min_gap, episode_cost / (1 + deviation_count) ** 2) / count
    low = _compute_gamma_quantile(excess, variance, _TAIL_PROBABILITY)
    high = _compute_gamma_quantile(excess + unobserved, variance + unobserved**2, 1 - _TAIL_PROBABILITY)
    return Estimate(mean, min(min_gap + low, mean), max(min_gap + high, mean))


def _compute_gamma_quantile(mean: float, variance: float, probability: float) -> float:
    if mean <= 0 or variance <= 0:
        return mean
    return float(special.gammaincinv(mean**2 / variance, probability)) * variance / mean


def format_interval(
    estimate: EstimateRecord | Mapping[str, float], is_lower_bound: bool = False, as_percent: bool = False
) -> str:
    """Format `estimate` as `mean (low, high)`, rounded to two significant digits of the interval's width."""
    multiplier = 100 if as_percent else 1
    mean = estimate["mean"] * multiplier
    low = estimate["low"] * multiplier
    high = estimate["high"] * multiplier
    prefix = "≥ " if is_lower_bound else ""
    suffix = "%" if as_percent else ""
    if high - low <= 1e-6 * max(1, abs(mean)):
        return prefix + _format_number(mean, 3).rstrip("0").rstrip(".") + suffix
    decimals = min(max(1 - math.floor(math.log10(high - low)), 0), 4)
    bounds = f"({_format_number(low, decimals)}, {_format_number(high, decimals)})"
    return f"{prefix}{_format_number(mean, decimals)}{suffix} {bounds}"


def _format_number(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}"


STEP_AXIS_LABEL = "step of the episode (an episode that has ended counts as 0)"


def bin_gap_by_step(gaps: Array) -> dict[str, Any]:
    """Reduce the mean gap at each step index to at most 200 bins: each one's first step, and its gap per step."""
    width = max(1, -(-len(gaps) // 200))
    first_steps = np.arange(0, len(gaps), width)
    bin_gaps = [float(gaps[start : start + width].mean()) for start in first_steps]
    return {"steps": (first_steps + 1).tolist(), "gap": bin_gaps}

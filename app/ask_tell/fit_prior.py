"""Fit a Beta prior for pass rates to the counts of past candidates."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from coinrace.ask_tell.trials import check_counts
from coinrace.envs.checks import InputError, check_sequence
from coinrace.envs.coins.prior import MAX_SHAPE, MIN_SHAPE
from coinrace.envs.forecasts.row_labels import check_same_order
from coinrace.envs.records import Array

MIN_CANDIDATES = 10
# Of ln a and ln b. Searches under less certain fits exceed their error probability: see docs/trials.md.
MAX_STANDARD_ERROR = 0.25
_LOG_SHAPE_BOUNDS = (math.log(MIN_SHAPE), math.log(MAX_SHAPE))
# The 5% critical value of the log-likelihood ratio against the null hypothesis that all rates are equal.
_CRITICAL_LOG_RATIO = 1.353
# A Beta distribution is refused if a mixture of two raises the log-likelihood by more than both of these.
_CRITICAL_MIXTURE_LOG_RATIO = 9.0
MAX_MIXTURE_GAIN = 0.01  # per candidate; with enough real data, a slight misfit is always significant


class Beta(NamedTuple):
    """A Beta distribution, with mean a / (a + b).

    Attributes:
        a: The pseudocount of passes.
        b: The pseudocount of failures.
    """

    a: float
    b: float


def fit_prior(passes: Any, trials: Any) -> Beta:
    """Fit a Beta prior by maximizing the beta-binomial likelihood of past candidates' counts.

    Include every past candidate, also those that failed. The likelihood accounts for the sampling noise of each
    count, so candidates that had few trials, or were dropped early, are valid input.

    Args:
        passes: The number of passes of each candidate.
        trials: The number of trials of each candidate, or one number for all.

    Returns:
        The fitted distribution, which `Search` accepts as `prior`.

    Raises:
        InputError: If a count is invalid, or the counts determine the prior too poorly for the guarantee of `Search`:
            the standard errors of ln a and ln b must be at most 0.25, and less if the trials are few. That takes
            at least about 35 candidates. Also if the rates clearly follow no Beta distribution, as when they fall
            into clusters.
    """
    check_same_order(passes=passes, trials=trials)
    passes = check_sequence("passes", passes, "counts, one for each past candidate")
    if np.ndim(trials) == 0:
        trials = [trials] * len(passes)
    trials = check_sequence("trials", trials, f"{len(passes)} counts", len(passes))
    count_pairs = [check_counts(index, *entry) for index, entry in enumerate(zip(passes, trials))]
    counts = np.array(count_pairs).reshape(-1, 2)
    informative_count = np.count_nonzero(counts.sum(axis=1) > 1)
    if informative_count < MIN_CANDIDATES:
        raise InputError(
            f"fit_prior needs at least {MIN_CANDIDATES} candidates with trials >= 2; got {informative_count}"
        )
    distinct_counts, frequencies = np.unique(counts, axis=0, return_counts=True)
    heads, tails = distinct_counts.T
    pooled_rate = counts[:, 0].sum() / counts.sum()

    def compute_negative_log_likelihood(log_shapes: Array) -> float:
        return float(-frequencies @ _compute_log_likelihoods(log_shapes, distinct_counts))

    initial_log_shapes = np.log(np.clip([10 * pooled_rate, 10 * (1 - pooled_rate)], 2 * MIN_SHAPE, None))
    result = optimize.minimize(
        compute_negative_log_likelihood,
        initial_log_shapes,
        method="Nelder-Mead",
        bounds=[_LOG_SHAPE_BOUNDS] * 2,
        options={"xatol": 1e-7},
    )
    null_terms = special.xlogy(heads, pooled_rate) + special.xlog1py(tails, -pooled_rate)
    if -result.fun - frequencies @ null_terms < _CRITICAL_LOG_RATIO:
        raise InputError(
            f"passes and trials are consistent with one pass rate ({pooled_rate:.3g}) for all candidates, so "
            "they determine no prior. Pass more counts, or use Search(good, bad) without a prior"
        )
    prior = Beta(*np.exp(result.x).clip(MIN_SHAPE, MAX_SHAPE).tolist())
    standard_error = _compute_standard_error(prior, counts)
    # With noisy counts, a fit that is too wide from sampling error also seems more certain.
    # So their limit is lower.
    trial_counts = counts.sum(axis=1)[counts.sum(axis=1) > 1]
    reliability = np.mean(trial_counts / (trial_counts + prior.a + prior.b))
    max_standard_error = MAX_STANDARD_ERROR * math.sqrt(reliability)
    if not standard_error <= max_standard_error:
        raise InputError(
            f"the counts of {informative_count:,} candidates determine the prior too poorly for the guarantee of "
            f"Search: the fit Beta({prior.a:.3g}, {prior.b:.3g}) has a relative standard error of "
            f"{standard_error:.1%}, and the limit is {max_standard_error:.1%}. Pass more candidates or more trials "
            "of each, or use Search(good, bad) without a prior"
        )
    mixture_gain = _maximize_mixture_likelihood(prior, distinct_counts, frequencies) + result.fun
    if mixture_gain > max(_CRITICAL_MIXTURE_LOG_RATIO, MAX_MIXTURE_GAIN * informative_count):
        raise InputError(
            f"the pass rates of the {informative_count:,} candidates do not follow a Beta distribution: a mixture of "
            f"two has a log-likelihood that is higher by {mixture_gain:,.0f}, as with clusters of rates or an outlier. "
            "Give Search the prior as a dict from rates to probabilities, or use Search(good, bad) without a prior"
        )
    return prior


def _compute_log_likelihoods(log_shapes: Array, counts: Array) -> Array:
    """Return ln B(a + passes, b + failures) - ln B(a, b) for each row of `counts`."""
    a, b = np.exp(log_shapes)
    log_likelihoods: Array = special.betaln(a + counts[:, 0], b + counts[:, 1]) - special.betaln(a, b)
    return log_likelihoods


def _maximize_mixture_likelihood(prior: Beta, counts: Array, frequencies: Array) -> float:
    """Return the largest log-likelihood found for a mixture of two Beta distributions, one on each side of `prior`."""

    def compute_negative_log_likelihood(parameters: Array) -> float:
        lower_terms = special.log_expit(parameters[4]) + _compute_log_likelihoods(parameters[:2], counts)
        upper_terms = special.log_expit(-parameters[4]) + _compute_log_likelihoods(parameters[2:4], counts)
        return float(-frequencies @ np.logaddexp(lower_terms, upper_terms))

    means = special.betaincinv(*prior, [0.2, 0.8]).clip(1e-9, 1 - 1e-9)
    initial_shapes = 4 * sum(prior) * np.column_stack([means, 1 - means])
    result = optimize.minimize(
        compute_negative_log_likelihood,
        [*np.log(initial_shapes).ravel().clip(*_LOG_SHAPE_BOUNDS), 0.0],
        method="L-BFGS-B",
        bounds=[*[_LOG_SHAPE_BOUNDS] * 4, (-20, 20)],
        options={"maxiter": 30},
    )
    return float(-result.fun)


def _compute_standard_error(prior: Beta, counts: Array) -> float:
    """Return the larger standard error of ln a and ln b, from the observed information of the (passes, failures)."""
    shapes = np.array(prior)

    def compute_derivatives(order: int) -> tuple[Array, float]:
        """Return a derivative of the log-likelihood's terms in a and in b alone, and of its terms in a + b."""
        separate_terms = special.polygamma(order - 1, shapes + counts) - special.polygamma(order - 1, shapes)
        total = shapes.sum()
        shared_terms = special.polygamma(order - 1, total) - special.polygamma(
            order - 1, total + counts.sum(axis=1)
        )
        return separate_terms.sum(axis=0), shared_terms.sum()

    separate_slopes, shared_slope = compute_derivatives(1)
    separate_curvatures, shared_curvature = compute_derivatives(2)
    # The chain rule, for the logarithms of the shapes. The slope is 0 unless a shape is at its limit.
    information = -(np.diag(separate_curvatures) + shared_curvature) * np.outer(shapes, shapes)
    information -= np.diag(shapes * (separate_slopes + shared_slope))
    if np.linalg.eigvalsh(information).min() <= 0:
        return math.inf
    return math.sqrt(np.linalg.inv(information).diagonal().max())

"""Allocates a batch of a `Search`: it holds the trials that the sequential rule is likeliest to use.

The sequential rule takes candidates in order of priority, and then new ones. It stays with each until it is certified
or dropped. If s_i is the probability that candidate i is certified, its trial number k = 0, 1, ... is used with

    P = Π_(j<i) (1 - s_j) · (s_i + (1 - s_i) · P(not yet dropped at k)) · P(not yet certified at k).

The terms are those of a random walk between two barriers, and only approximate. They do not affect the guarantee.
"""

import bisect
import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from coinrace.ask_tell.search_rules import GradeRule, LikelihoodRatioRule

_MAX_FAILURES = 2**40


@dataclass(frozen=True)
class _Walk:
    """The predicted random walk of one candidate under the sequential rule."""

    success_probability: float
    min_length: int  # the number of failures that drop the candidate
    certification_length: float  # the expected number of trials, if it is certified

    def compute_use_probability(self, trial_number: int, reach_probability: float) -> float:
        """Return P for one trial, where `reach_probability` is the product over earlier candidates.

        The exponents were tuned by simulation. Only a large batch includes a candidate that is unlikely to be reached,
        and such a batch should finish the search. So that candidate gets enough trials to be certified, or none.
        """
        drop_tail: float = min(self.min_length / (trial_number + 1), 1.0) ** (reach_probability / 4)
        length_tail = 1 / (1 + (trial_number / (2 * self.certification_length)) ** 10)
        survival_probability = self.success_probability + (1 - self.success_probability) * drop_tail
        return reach_probability * survival_probability * length_tail


def _estimate_walk(rule: GradeRule | LikelihoodRatioRule, index: int, passes: int, failures: int) -> _Walk:
    """Estimate the walk of candidate `index` from its counts."""
    min_length = 1
    while min_length < _MAX_FAILURES and rule.compute_priority(passes, failures + min_length) < math.inf:
        min_length *= 2
    min_length = bisect.bisect_left(
        range(min_length),
        math.inf,
        lo=min_length // 2 + 1,
        key=lambda added_failures: rule.compute_priority(passes, failures + added_failures),
    )
    # The posterior is a martingale that ends near 1, or at its value when the candidate is dropped.
    evidence = rule.compute_evidence(passes, failures)
    posterior = rule.estimate_posterior(evidence, index)
    drop_posterior = rule.estimate_posterior(rule.compute_evidence(passes, failures + min_length), index)
    success_probability = (posterior - drop_posterior) / max(1 - drop_posterior, 1e-12)
    drift = rule.estimate_drift(passes, failures)
    certification_length = max((rule.get_threshold(index) - evidence) / drift, 1.0)
    return _Walk(min(max(success_probability, 1e-9), 0.99), min_length, certification_length)


def allocate_trials(
    rule: GradeRule | LikelihoodRatioRule,
    candidates: Iterator[tuple[int, int, int]],
    running_counts: Mapping[int, int],
    count: int,
) -> list[int]:
    """Choose a batch.

    Args:
        rule: The sequential rule.
        candidates: Each candidate's index, passes and failures, in the rule's order. It must not end.
        running_counts: The trials that have already started, by index.
        count: The batch size.

    Returns:
        The indices of `count` trials, the likeliest to be used first.
    """
    heap: list[tuple[float, int, int, float, _Walk]] = []  # -P, index, trial number, reach probability, walk
    reach_probability = 1.0  # that of the next entry of `candidates`
    batch: list[int] = []
    while len(batch) < count:
        if heap and -heap[0][0] >= reach_probability:
            _, index, trial_number, weight, walk = heapq.heappop(heap)
            batch.append(index)
            trial_number += 1
        else:
            index, passes, failures = next(candidates)
            walk = _estimate_walk(rule, index, passes, failures)
            trial_number = running_counts.get(index, 0)
            weight = reach_probability
            reach_probability *= 1 - walk.success_probability
        priority = -walk.compute_use_probability(trial_number, weight)
        heapq.heappush(heap, (priority, index, trial_number, weight, walk))
    return batch

"""The coin search at p = 1/2, solved in closed form from any history.

A head and a tail cancel, so a coin's state is its lead of heads over tails, from 0 (fresh) to `certifying_lead`
(certified). Grades fall as the lead rises. By Dumitriu, Tetali and Winkler the optimal cost is the expected
least, over the coins, of the largest grade on a coin's path. That is the sum over the leads k of

    (grade of k - grade of k+1) · P(every coin falls to the lead k before it is certified).
"""

import math

import numpy as np

from coinrace.envs.coins.supply import EVIDENCE_TOLERANCE, Supply
from coinrace.envs.coins.table import Coin, resolve_slot
from coinrace.envs.compiling import kernel
from coinrace.envs.records import Array, Items

# The rows of `lead_table`. At each lead k: the odds of heavy; the grade of k less the grade of k+1; and a multiple of
# P(heavy | certified) - P(heavy | k). By optional stopping of the posterior, a coin at lead j falls to k before it is
# certified with probability DISTANCE[j] / DISTANCE[k].
ODDS, GRADE_STEP, DISTANCE = range(3)


def compute_certifying_lead(supply: Supply) -> int:
    """Return the smallest lead of heads over tails that certifies a coin."""
    return max(1, math.ceil((supply.threshold - EVIDENCE_TOLERANCE) / supply.heads_evidence))


def build_lead_table(supply: Supply) -> Array:
    """Return a table with the rows `ODDS`, `GRADE_STEP` and `DISTANCE`, and one column per lead."""
    certifying_lead = compute_certifying_lead(supply)
    evidences = np.minimum(np.arange(certifying_lead + 1) * supply.heads_evidence, 300)
    odds = supply.prior / (1 - supply.prior) * np.exp(evidences)
    heads_probabilities = (odds * supply.heavy + supply.light) / (odds + 1)
    distances = (odds[-1] - odds) / (1 + odds)
    # P(from k+1, the coin is certified before it falls to k) = 1 - distances[k+1] / distances[k], without cancellation
    certification_probabilities = np.diff(odds) * (1 + odds[-1]) / ((odds[-1] - odds[:-1]) * (1 + odds[1:]))
    # grade(k) - grade(k+1) = 1 / (P(heads at k) · that probability)
    grade_steps = 1 / (heads_probabilities[:-1] * certification_probabilities)
    return np.stack([odds, np.append(grade_steps, 0.0), distances])


@kernel
def compute_all_fall_probability(
    lead_table: Array, coins: Items[Coin], level: int, excluded_slot: int
) -> float:
    """Return P(every coin except `excluded_slot` falls to the lead `level` before it is certified).

    Pass -1 to exclude none.
    """
    probability = 1.0
    for slot in range(len(coins)):
        # A coin at `level` has the factor 1. Clamping is faster than a branch, which the processor would mispredict.
        lead = max((coins[slot].heads - coins[slot].tails) * (slot != excluded_slot), level)
        probability *= lead_table[DISTANCE, lead] / lead_table[DISTANCE, level]
    return probability


@kernel
def compute_cost_to_go(lead_table: Array, certifying_lead: int, coins: Items[Coin]) -> float:
    """Return the optimal expected cost from `coins`."""
    total = 0.0
    for level in range(certifying_lead):
        total += lead_table[GRADE_STEP, level] * compute_all_fall_probability(lead_table, coins, level, -1)
    return total


@kernel
def compute_exact_gap(lead_table: Array, certifying_lead: int, coins: Items[Coin], action: int) -> float:
    """Return the gap of tossing a slot's coin, or of replacing the worst coin and tossing the new one.

    It is the probability that the optimal policy never makes this toss, because a better coin is certified first,
    plus, on a draw, the value of the discarded coin.
    """
    is_draw = action == len(coins)
    tossed_coin = coins[min(action, len(coins) - 1)]
    lead = (tossed_coin.heads - tossed_coin.tails) * (not is_draw)
    least_lead = certifying_lead
    best_lead = 0  # that of a fresh coin
    for coin in coins:
        least_lead = min(least_lead, coin.heads - coin.tails)
        best_lead = max(best_lead, coin.heads - coin.tails)
    if lead == best_lead:
        return 0.0
    slot = action
    discarded_value = 0.0
    if is_draw & (least_lead > 0):  # otherwise the discarded coin has no value, and its slot does not matter
        slot = resolve_slot(coins, action)
        for level in range(least_lead):  # the terms of the cost to go that the coin changes
            rise_probability = 1 - lead_table[DISTANCE, least_lead] / lead_table[DISTANCE, level]
            others_fall_probability = compute_all_fall_probability(lead_table, coins, level, slot)
            discarded_value += lead_table[GRADE_STEP, level] * rise_probability * others_fall_probability
    toss_probability = compute_all_fall_probability(lead_table, coins, max(lead, 0), slot)
    # The optimal policy never tosses a coin that is worse than a fresh one.
    return discarded_value + 1 - toss_probability * (lead >= 0)

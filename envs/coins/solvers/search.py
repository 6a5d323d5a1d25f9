"""The optimum of a search of an endless supply, and the judges that give each toss its gap."""

from dataclasses import dataclass

lazy from scipy import special

from coinrace.envs.coins import prior as any_prior
from coinrace.envs.coins.prior import Prior, PriorRules
from coinrace.envs.coins.solvers.baselines import compute_greedy_cost
from coinrace.envs.coins.solvers.closed_form import (
    GRADE_STEP,
    ODDS,
    build_lead_table,
    compute_certifying_lead,
    compute_cost_to_go,
    compute_exact_gap,
)
from coinrace.envs.coins.solvers.optimal_stopping import OptimalStopping, band_cell, optimal_stopping
from coinrace.envs.coins.supply import Supply, certified, compute_heads_probability, evidence
from coinrace.envs.coins.table import Coin, LastTossState, resolve_slot
from coinrace.envs.compiling import compile_function, kernel
from coinrace.envs.problem import Judge, Solution
from coinrace.envs.records import Array, BatchArrays, Blueprint, EmptyRecord, EpisodeView, Items


@dataclass
class JudgeRules:
    cost: float  # the optimal expected cost from fresh coins
    certifying_lead: int = 0  # positive if the table is from `build_lead_table`; 0 if it holds savings


type JudgeView = EpisodeView[JudgeRules, EmptyRecord, EmptyRecord]


@kernel
def _get_counts_before_toss(coins: Items[Coin], action: int) -> tuple[int, int]:
    return (coins[action].heads, coins[action].tails) if action < len(coins) else (0, 0)


@kernel
def _compute_best_coin_gap(
    judge: JudgeView, coins: Items[Coin], action: int, heads_probability: float, heads_certifies: bool
) -> float:
    """Return the gap of `action`, valuing a state by its best coin alone.

    That is exact while at most one coin has a positive saving, and unbiased over an episode otherwise.
    `heads_certifies` is whether heads, which has probability `heads_probability`, would end the search.
    """
    slot = resolve_slot(coins, action)
    savings = judge.table
    other_saving = 0.0
    for other in range(len(coins)):
        if other != slot:
            other_saving = max(other_saving, band_cell(savings, coins[other].heads, coins[other].tails, 0.0))
    current_saving = max(other_saving, band_cell(savings, coins[slot].heads, coins[slot].tails, 0.0))
    heads, tails = _get_counts_before_toss(coins, action)
    after_heads = (
        judge.rules.cost if heads_certifies else max(other_saving, band_cell(savings, heads + 1, tails, 0.0))
    )
    after_tails = max(other_saving, band_cell(savings, heads, tails + 1, 0.0))
    gap = 1 + current_saving - heads_probability * after_heads - (1 - heads_probability) * after_tails
    return gap if abs(gap) > 1e-11 * judge.rules.cost else 0.0


@kernel
def compute_two_kinds_gap(
    judge: JudgeView, episode: EpisodeView[Supply, LastTossState, Coin], action: int
) -> float:
    supply = episode.rules
    coins = episode.items
    if judge.rules.certifying_lead > 0:
        return compute_exact_gap(judge.table, judge.rules.certifying_lead, coins, action)
    heads, tails = _get_counts_before_toss(coins, action)
    heads_certifies = certified(supply, evidence(supply, heads + 1, tails))
    return _compute_best_coin_gap(
        judge, coins, action, compute_heads_probability(supply, heads, tails), heads_certifies
    )


@kernel
def compute_any_prior_gap(
    judge: JudgeView, episode: EpisodeView[PriorRules, LastTossState, Coin], action: int
) -> float:
    heads, tails = _get_counts_before_toss(episode.items, action)
    heads_certifies = certified(episode.rules, any_prior.evidence(episode, heads + 1, tails))
    return _compute_best_coin_gap(
        judge,
        episode.items,
        action,
        any_prior.compute_heads_probability(episode, heads, tails),
        heads_certifies,
    )


def _compute_heavy_probabilities(envs: BatchArrays, judges: BatchArrays) -> Array:
    """Return P(heavy | evidence) for each slot."""
    probabilities: Array = special.expit(special.logit(envs.rules["prior"][0]) + envs.items["evidence"])
    return probabilities


def solve_two_kinds(supply: Supply, prior: Prior, coins: Array) -> Solution:
    """Return the optimal cost and its judge for a supply with two biases, starting from `coins`."""
    positive_counts = [(int(coin.heads), int(coin.tails)) for coin in coins if coin.evidence > 0]
    if supply.heads_evidence == supply.tails_evidence:
        lead_table = build_lead_table(supply)
        certifying_lead = compute_certifying_lead(supply)
        fresh_cost = float(lead_table[GRADE_STEP].sum())
        cost = (
            compile_function(compute_cost_to_go)(lead_table, certifying_lead, coins)
            if positive_counts
            else fresh_cost
        )
        judge = Judge(
            compute_two_kinds_gap,
            Blueprint(JudgeRules(fresh_cost, certifying_lead), table=lead_table),
            fresh_cost,
            compute_belief=_compute_heavy_probabilities,
        )
        return Solution(cost, judge, {"error rate": float(1 / (1 + lead_table[ODDS, certifying_lead]))})
    if len(positive_counts) > 1:
        return Solution(
            note="no optimum: it is known only at p=0.5 when two or more coins in history have positive evidence"
        )
    start = positive_counts[0] if positive_counts else (0, 0)
    stopping = OptimalStopping(prior, deepest_start=start[1])
    start_outcome = stopping.compute_outcome(start)
    cost = start_outcome.tosses + (1 - start_outcome.success) * stopping.cost
    error = start_outcome.error + (1 - start_outcome.success) * stopping.error
    judge = Judge(
        compute_two_kinds_gap,
        Blueprint(JudgeRules(stopping.cost), table=stopping.savings),
        stopping.cost,
        is_exact_per_step=False,
        compute_belief=_compute_heavy_probabilities,
    )
    return Solution(cost, judge, {"error rate": error})


def solve_any_prior(prior: Prior) -> Solution:
    """Return the optimal cost and its judge under `prior`, with greedy's cost."""
    stopping = optimal_stopping(prior)
    # Under a Beta prior greedy keeps coins whose bias is near `good`, so its cost grows with `max_tosses`.
    max_tosses = float(f"{10 * stopping.cost:.2g}") if prior.beta else min(500 * stopping.cost, 10**7)
    greedy = compute_greedy_cost(prior, int(max_tosses))
    label_suffix = "" if greedy.converged else f", dropping a coin after {greedy.allowance:,} tosses"
    facts = {"error rate": stopping.error}
    if greedy.allowance:
        facts |= {
            f"greedy's cost{label_suffix}": greedy.cost,
            f"greedy's error rate{label_suffix}": greedy.error,
        }
    judge = Judge(
        compute_any_prior_gap,
        Blueprint(JudgeRules(stopping.cost), table=stopping.savings),
        stopping.cost,
        is_exact_per_step=False,
        compute_belief=_compute_heavy_probabilities,
    )
    return Solution(stopping.cost, judge, facts)

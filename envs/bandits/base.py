"""What the two bandit problems share: their parameters, coins, observations and solver."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
lazy from scipy import integrate, special

from coinrace.envs.bandits.solver import (
    BetaShape,
    compute_gap,
    compute_posterior_means,
    describe_size_excess,
    solve_values,
)
from coinrace.envs.checks import InputError, check_int, check_sequence, real
from coinrace.envs.coins.beta_distribution import sample_beta
from coinrace.envs.coins.coin_observations import HEADER_SIZE, write_coin_entries, write_header
from coinrace.envs.coins.table import (
    COUNT_SCALE,
    MAX_COINS,
    OUTCOME_DESCRIPTION,
    Coin,
    LastTossState,
    describe_last_toss,
    get_observation_parts,
    make_scene_rows,
)
from coinrace.envs.compiling import kernel
from coinrace.envs.problem import (
    OBSERVATION_MODES,
    RAW,
    Axis,
    Judge,
    Problem,
    Solution,
    box,
)
from coinrace.envs.randomness import derive_key, uniform
from coinrace.envs.records import Array, BatchArrays, Blueprint, EpisodeView, repeat_record
from coinrace.envs.scene import Scene

MAX_TOSSES = 100_000  # a float32 observation still determines the counts
MIN_SHAPE = 0.01
MAX_SHAPE = 10_000


@dataclass
class BanditRules:
    prior_heads: float
    prior_tails: float
    tosses: int
    observation_mode: int


@dataclass
class BanditState(LastTossState):
    best_bias: float = 0.0  # hidden: the largest bias
    previous_coin: int = -1  # the coin of the toss before the last
    named_coin: int = -1


type BanditEpisode = EpisodeView[BanditRules, BanditState, Coin]


@kernel
def reset_episode(episode: BanditEpisode) -> None:
    rules = episode.rules
    is_uniform = rules.prior_heads == 1 and rules.prior_tails == 1
    best_bias = 0.0
    for coin_index in range(len(episode.items)):
        coin = episode.items[coin_index]
        coin.key = derive_key(episode.clock.key, coin_index)
        if is_uniform:
            coin.bias = uniform(coin.key, 0)
        else:
            coin.bias = sample_beta(rules.prior_heads, rules.prior_tails, coin.key)
        best_bias = max(best_bias, coin.bias)
    episode.state.best_bias = best_bias


@kernel
def _write_coin(episode: BanditEpisode, coin_index: int, observation: Array) -> None:
    write_coin_entries(episode, coin_index, episode.rules.prior_heads, episode.rules.prior_tails, observation)


@kernel
def _write_shared_entries(episode: BanditEpisode, observation: Array) -> None:
    """Write the header, before the coins' entries, and the fraction of the tosses left, after them."""
    write_header(episode, observation)
    remaining = max(episode.rules.tosses - episode.clock.steps, 0)
    observation[len(observation) - 1] = remaining / episode.rules.tosses


@kernel
def write_observation(episode: BanditEpisode, observation: Array) -> None:
    for coin_index in range(len(episode.items)):
        _write_coin(episode, coin_index, observation)
    _write_shared_entries(episode, observation)


@kernel
def refresh_observation(episode: BanditEpisode, observation: Array) -> None:
    """Rewrite only the entries that the last step changed, in O(1) time."""
    if episode.rules.observation_mode == RAW:
        _write_coin(episode, max(episode.state.previous_coin, 0), observation)
    _write_coin(episode, max(episode.state.slot, 0), observation)
    _write_shared_entries(episode, observation)


def check_beta_shape(beta: Any) -> BetaShape:
    """Return `beta` as two floats in [MIN_SHAPE, MAX_SHAPE], or raise `InputError`."""
    a, b = check_sequence("beta", beta, "two shape parameters, such as (1, 1)", 2)
    return real("beta[0]", a, MIN_SHAPE, MAX_SHAPE), real("beta[1]", b, MIN_SHAPE, MAX_SHAPE)


def compute_expected_best_bias(coins: int, beta: BetaShape) -> float:
    """Return E[max bias] = ∫ 1 - F(x)ⁿ dx, for the distribution function F of the prior and n coins."""
    # Quantiles of the maximum, so that the quadrature cannot miss a narrow prior.
    quantiles = special.betaincinv(*beta, np.array([1e-12, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-10]) ** (1 / coins))
    edges = np.unique([0.0, *quantiles.clip(1e-9, 1 - 1e-9), 1.0])
    result = integrate.tanhsinh(
        lambda x: special.betainc(*beta, x) ** coins, edges[:-1], edges[1:], atol=1e-13, minlevel=4
    )
    return float(1 - result.integral.sum())


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"


@dataclass(frozen=True, kw_only=True)
class BanditProblem(Problem):
    """Coins whose biases are independent samples of a Beta prior, and a fixed number of tosses."""

    coins: int = 5
    tosses: int = 10
    beta: tuple[float, float] = (1, 1)

    names_coin: ClassVar[bool]  # whether a last step, after the tosses, names a coin
    has_fixed_length = True
    observation_modes: ClassVar[tuple[str, ...]] = ("evidence", "counts", "raw")
    task_revealing_modes = ("evidence",)
    parameter_help: ClassVar[dict[str, str]] = {
        "coins": "the number of coins",
        "tosses": "the number of tosses in an episode",
        "beta": "the two shape parameters of the Beta distribution of the coins' biases",
    }

    @abstractmethod
    def summarize_optimum(self, value: float, best_bias: float) -> tuple[float, dict[str, float]]:
        """Return the optimal cost and the facts, given V of the initial state and E[max bias]."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for task in self.tasks:
            if task.get("tosses", self.tosses) != self.tosses:
                raise InputError(
                    f"task {dict(task)!r} changes tosses, which the observation reveals; set it outside tasks"
                )

    def check(self) -> None:
        self.settle(
            coins=check_int("coins", self.coins, 2, MAX_COINS),
            tosses=check_int("tosses", self.tosses, 1, MAX_TOSSES),
            beta=check_beta_shape(self.beta),
        )

    def blueprint(self) -> Blueprint:
        rules = BanditRules(*self.beta, self.tosses, OBSERVATION_MODES[self.observation])
        return Blueprint(rules, BanditState(), repeat_record(Coin(), self.coins))

    def observation_space(self) -> spaces.Space[Any]:
        size = self.coins if self.observation == "raw" else 2 * self.coins
        upper_bound = MAX_TOSSES / COUNT_SCALE if self.observation == "counts" else 1
        return box((1, 0, 1), (1, -1, 1), (size, 0, upper_bound), (1, 0, 1))

    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self.coins)

    def default_limit(self) -> float:
        return self.tosses + self.names_coin

    def get_priors(self) -> tuple[BetaShape, ...]:
        """Return the prior of each task, or the only prior."""
        return tuple(task.get("beta", self.beta) for task in self.tasks) or (self.beta,)

    def solve(self) -> Solution:
        priors = self.get_priors()
        value, blueprint = solve_values(self.coins, self.tosses, priors, self.names_coin)
        best_bias = float(np.mean([compute_expected_best_bias(self.coins, prior) for prior in priors]))
        cost, facts = self.summarize_optimum(value, best_bias)
        stakes = best_bias - float(np.mean([a / (a + b) for a, b in priors]))  # a random coin's regret
        if not self.names_coin:
            stakes *= self.tosses
        return Solution(
            cost, Judge(compute_gap, blueprint, stakes, compute_belief=compute_posterior_means), facts
        )

    def solve_bayes(self) -> Solution:
        return self.solve()  # its prior is the mixture of the tasks

    def get_optimal_agent_name(self) -> str | None:
        is_too_large = describe_size_excess(self.coins, self.tosses, len(self.get_priors()))
        return None if is_too_large else "dynamic-programming"

    def get_bayes_agent_name(self) -> str | None:
        return self.get_optimal_agent_name()

    def _estimate_biases(self, coins: Array) -> Array:
        """With tasks, this uses the parameter `beta`, so it does not reveal the episode's task."""
        return (self.beta[0] + coins["heads"]) / (sum(self.beta) + coins["heads"] + coins["tails"])  # type: ignore[no-any-return]

    def locate(self, arrays: BatchArrays) -> tuple[Axis, Axis]:
        return (
            Axis("fraction of the tosses used", arrays.clocks["steps"] / self.tosses),
            Axis("largest posterior mean", self._estimate_biases(arrays.items).max(axis=1)),
        )

    def scene(self, episode: BanditEpisode) -> Scene:
        """The scene shows observed rates, since a posterior mean would reveal a hidden task's prior."""
        heads = episode.items["heads"]
        toss_counts = heads + episode.items["tails"]
        rates = np.where(toss_counts > 0, heads / np.maximum(toss_counts, 1), 0.5)
        labels = [f"{rate:.0%} heads" if count else "not tossed" for rate, count in zip(rates, toss_counts)]
        rows = make_scene_rows(episode, 2 * rates - 1, labels, "coin")
        toss_count = min(episode.clock.steps, self.tosses)
        if episode.state.named_coin >= 0:
            footer = f"Coin {episode.state.named_coin} was named."
        else:
            footer = f"{describe_last_toss(episode.state, 'coin')} {self._describe_remaining(self.tosses - toss_count)}"
        return Scene(
            f"Toss {toss_count} of {self.tosses}. A bar to the right means mostly heads.", rows, footer
        )

    def describe_coins(self) -> str:
        """Return the sentences of `goal` that state the prior."""
        distribution_text = "the distribution Beta({:g}, {:g})".format(*self.beta)
        if any("beta" in task for task in self.tasks):
            distribution_text = "one unknown Beta distribution"
        elif self.beta == (1, 1):
            distribution_text = "the uniform distribution between 0 and 1"
        return (
            f"There are {self.coins} coins, numbered from 0. Each has its own unknown probability of heads, drawn "
            f"independently from {distribution_text}. You have {_format_count(self.tosses, 'toss', 'tosses')}."
        )

    def _describe_remaining(self, remaining: int) -> str:
        if remaining == 0 and self.names_coin:
            return "No tosses are left: name the best coin."
        return f"{_format_count(remaining, 'toss is', 'tosses are')} left."

    def observation_parts(self) -> list[tuple[str, int]]:
        coin_parts = get_observation_parts(OBSERVATION_MODES[self.observation], self.coins, "coin")
        if self.observation == "evidence":
            coin_parts = [
                ("each coin's posterior mean probability of heads", self.coins),
                ("how uncertain each mean is, 1 / sqrt(tosses + 1)", self.coins),
            ]
        return [
            (f"(i + 1) / {self.coins} if coin i was just tossed, and 0 before the first toss", 1),
            (OUTCOME_DESCRIPTION, 1),
            *(coin_parts[:1] if self.observation == "raw" else coin_parts),
            (f"the tosses left, divided by {self.tosses}", 1),
        ]

    def describe_observation(self, observation: Array) -> str:
        position, outcome, *_, remaining_fraction = observation.tolist()
        last_toss = LastTossState(slot=round(position * self.coins) - 1, heads=outcome > 0)
        lines = [describe_last_toss(last_toss, "coin")]
        if self.observation != "raw":
            pairs = observation[HEADER_SIZE:-1].reshape(2, self.coins).T.tolist()
            lines += [f"Coin {index}: {self._describe_coin(*pair)}" for index, pair in enumerate(pairs)]
        return "\n".join([*lines, self._describe_remaining(round(remaining_fraction * self.tosses))])

    def _describe_coin(self, first_entry: float, second_entry: float) -> str:
        if self.observation == "counts":
            return f"{round(first_entry * COUNT_SCALE)} heads, {round(second_entry * COUNT_SCALE)} tails."
        toss_count = round(second_entry**-2) - 1
        heads = round(first_entry * (sum(self.beta) + toss_count) - self.beta[0])
        return f"{heads} heads, {toss_count - heads} tails; expected probability of heads {first_entry:.1%}."

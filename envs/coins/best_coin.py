"""Name the best of n coins whose biases are unknown. Here the agent decides when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from coinrace.envs.checks import InputError, check_bool, check_int, check_sequence, real
from coinrace.envs.coins.coin_observations import HEADER_SIZE, write_coin_entries, write_header
from coinrace.envs.coins.prompts import TOSS_PHRASE, describe_coins
from coinrace.envs.coins.solvers.best_coin_bounds import compute_instance_lower_bound
from coinrace.envs.coins.supply import MIN_EPSILON, MIN_PROBABILITY
from coinrace.envs.coins.table import (
    COUNT_SCALE,
    MAX_COINS,
    OUTCOME_DESCRIPTION,
    BiasedCoin,
    LastTossState,
    describe_last_toss,
    format_percent,
    get_observation_parts,
    make_scene_rows,
    toss_with_key,
)
from coinrace.envs.compiling import kernel
from coinrace.envs.problem import (
    COUNTS,
    EVIDENCE,
    MAX_STEPS,
    OBSERVATION_MODES,
    RAW,
    Dynamics,
    Problem,
    Solution,
    box,
)
from coinrace.envs.randomness import derive_key, sample_index, uniform
from coinrace.envs.records import Array, Blueprint, EpisodeView, repeat_record
from coinrace.envs.scene import Scene


@dataclass
class BestCoinRules:
    epsilon: float
    penalty: float
    has_fixed_biases: bool  # whether the biases are those of the blueprint, shuffled
    margin: float  # added to the largest uniform bias, to create the indifference zone
    observation_mode: int


@dataclass
class BestCoinState(LastTossState):
    best_bias: float = 0.0  # hidden: the largest bias
    selected_coin: int = -1


@dataclass
class BestCoinSummary:
    """The final `info`.

    Attributes:
        coin: The selected coin, or -1 if the episode is truncated.
        shortfall: The largest bias minus the selected coin's bias.
        is_success: Whether a coin was selected and its shortfall is at most epsilon.
    """

    coin: int
    shortfall: float
    is_success: bool


type BestCoinEpisode = EpisodeView[BestCoinRules, BestCoinState, BiasedCoin]


@kernel
def reset_episode(episode: BestCoinEpisode) -> None:
    rules = episode.rules
    coins = episode.items
    for i in range(len(coins)):
        coin = coins[i]
        key = derive_key(episode.clock.key, i)
        if rules.has_fixed_biases:  # Fisher-Yates shuffle
            other = coins[sample_index(key, 0, i + 1)]
            coin.bias, other.bias = other.bias, coin.bias
        else:
            coin.bias = uniform(key, 0) * (1 - rules.margin)
    if rules.margin > 0:
        coins[int(coins["bias"].argmax())].bias += rules.margin
    best_bias = 0.0
    for coin in coins:
        best_bias = max(best_bias, coin.bias)
    episode.state.best_bias = best_bias


@kernel
def is_answer_correct(episode: BestCoinEpisode) -> bool:
    state = episode.state
    return (
        state.selected_coin >= 0
        and state.best_bias - episode.items[state.selected_coin].bias <= episode.rules.epsilon + 1e-12
    )


@kernel
def step_episode(episode: BestCoinEpisode, action: int) -> tuple[float, bool]:
    is_selection = action >= len(episode.items)
    if is_selection:
        episode.state.selected_coin = action - len(episode.items)
    else:
        toss_with_key(episode.state, episode.items, action, derive_key(episode.clock.key, action))
    if (is_selection or episode.clock.steps >= episode.clock.limit) and not is_answer_correct(episode):
        episode.clock.penalty = episode.rules.penalty
    return 0.0 if is_selection else 1.0, is_selection


@kernel
def _write_coin(episode: BestCoinEpisode, coin_index: int, observation: Array) -> None:
    write_coin_entries(episode, coin_index, 1.0, 1.0, observation)


@kernel
def _decode_tossed_coin(observation: Array, coin_count: int) -> int:
    """Return the index of the last coin tossed, or -1 before the first toss."""
    position = observation[0] * np.float64(coin_count) + 0.5
    if not 0 <= position < coin_count + 1:  # checked as a float: int() of NaN or a huge value is undefined
        raise InputError(
            "observation[0] must be in [0, 1]: it is (index of the last coin tossed + 1) / coins"
        )
    return int(position) - 1


@kernel
def decode_toss(observation: Array, coin_count: int) -> tuple[int, int]:
    """Return the last coin tossed (or -1), and 1 for heads or 0 for tails, in any observation mode."""
    if not abs(observation[1]) <= 1:
        raise InputError("observation[1] must be in [-1, 1]: it is the outcome of the last toss")
    return _decode_tossed_coin(observation, coin_count), int(observation[1] > 0)


@kernel
def refresh_observation(episode: BestCoinEpisode, observation: Array) -> None:
    """Rewrite only the entries that the last step changed, in O(1) time."""
    if episode.rules.observation_mode == RAW:
        _write_coin(episode, max(_decode_tossed_coin(observation, len(episode.items)), 0), observation)
    _write_coin(episode, max(episode.state.slot, 0), observation)
    write_header(episode, observation)


@kernel
def write_observation(episode: BestCoinEpisode, observation: Array) -> None:
    coin_count = len(episode.items)
    if episode.state.slot >= 0:
        for coin_index in range(coin_count):
            _write_coin(episode, coin_index, observation)
    elif episode.rules.observation_mode == EVIDENCE:  # constant fills: resets dominate short episodes
        for column in range(HEADER_SIZE, len(observation)):
            observation[column] = 0.5 if column < HEADER_SIZE + coin_count else 1.0
    else:
        for column in range(HEADER_SIZE, len(observation)):
            observation[column] = 0.0
    write_header(episode, observation)


@kernel
def write_summary(episode: BestCoinEpisode, summary: BestCoinSummary) -> None:
    state = episode.state
    summary.coin = state.selected_coin
    summary.is_success = is_answer_correct(episode)
    summary.shortfall = state.best_bias - (
        episode.items[state.selected_coin].bias if state.selected_coin >= 0 else 0.0
    )


@dataclass(frozen=True, kw_only=True)
class BestCoin(Problem):
    """Toss coin i with action i; name it with action coins + i. Be within epsilon of the best coin.

    Args:
        coins: The number of coins.
        biases: The biases, shuffled in each episode. By default they are sampled uniformly.
        epsilon: The maximum shortfall of a correct answer.
        delta: The maximum allowed error probability.
        indifference_zone: Whether the best bias exceeds all others by more than `epsilon`.
        penalty: Subtracted from the reward for a wrong answer or a truncation.

    Raises:
        InputError: If a parameter is out of range, or `biases` contradicts `coins`, `epsilon` or
            `indifference_zone`.
    """

    coins: int = 10
    biases: tuple[float, ...] | None = None
    epsilon: float = 0.1
    delta: float = 0.05
    indifference_zone: bool = False
    penalty: float | None = None

    dynamics = Dynamics(reset_episode, step_episode, write_observation, write_summary, refresh_observation)
    summary = BestCoinSummary
    unit = "tosses"
    baseline_agent = "top-two"
    observation_modes: ClassVar[tuple[str, ...]] = ("evidence", "counts", "raw")
    hidden_parameters = ("biases",)
    parameter_help: ClassVar[dict[str, str]] = {
        "coins": "the number of coins",
        "biases": "the coins' probabilities of heads, shuffled in each episode; by default they are drawn uniformly",
        "epsilon": "a coin is a correct answer if its probability of heads is within this of the best coin's",
        "delta": "the fraction of episodes in which an agent may give a wrong answer",
        "indifference_zone": "whether the best coin leads all others by more than epsilon",
        "penalty": "the cost of a wrong answer or a truncation; by default, the tosses of the agent naive over delta",
    }

    @classmethod
    def create(cls, **params: Any) -> BestCoin:
        if params.get("biases") is not None:
            params["biases"] = check_sequence("biases", params["biases"], "probabilities of heads")
            params.setdefault("coins", len(params["biases"]))
        return super().create(**params)

    def check(self) -> None:
        self.settle(
            coins=check_int("coins", self.coins, 2, MAX_COINS),
            epsilon=0.0 if self.epsilon == 0 else real("epsilon (or 0)", self.epsilon, MIN_EPSILON, 1, "[)"),
            delta=real("delta", self.delta, MIN_PROBABILITY, 0.5, "[)"),
            indifference_zone=check_bool("indifference_zone", self.indifference_zone),
            penalty=None if self.penalty is None else real("penalty", self.penalty, 0, math.inf, "[)"),
        )
        if self.biases is None:
            if self.epsilon == 0:
                raise InputError("epsilon=0 needs a list of biases: uniform biases can be arbitrarily close")
            return
        biases = check_sequence("biases", self.biases, "probabilities of heads")
        if len(biases) != self.coins:
            raise InputError(f"len(biases) must equal coins; got {len(biases)} biases and coins={self.coins}")
        self.settle(biases=tuple(real("each bias", bias, 0, 1) for bias in biases))
        if self.epsilon == 0 and self._compute_lead() == 0:
            raise InputError(
                "epsilon=0 needs a unique maximum in biases: no rule can stop with tied best coins"
            )
        if self.indifference_zone and self._compute_lead() <= self.epsilon + 1e-12:
            raise InputError(
                "indifference_zone=True needs the best bias to lead by more than epsilon; "
                f"got a lead of {self._compute_lead():g} and epsilon={self.epsilon:g}"
            )

    def _compute_lead(self) -> float:
        runner_up_bias, best_bias = np.sort(np.array(self.biases))[-2:]
        return float(best_bias - runner_up_bias)

    def compute_naive_sample_size(self) -> int:
        """Return (4/ε²)·ln(n/δ), the tosses per coin of `naive`. At epsilon=0, ε is the best coin's lead."""
        return math.ceil(
            4 / max(self.epsilon or self._compute_lead(), 1e-9) ** 2 * math.log(self.coins / self.delta)
        )

    def blueprint(self) -> Blueprint:
        penalty = (
            self.coins * self.compute_naive_sample_size() / self.delta
            if self.penalty is None
            else self.penalty
        )
        margin = self.epsilon if self.indifference_zone and not self.biases else 0.0
        coins = repeat_record(BiasedCoin(), self.coins)
        coins["bias"] = self.biases or 0
        rules = BestCoinRules(
            self.epsilon, penalty, bool(self.biases), margin, OBSERVATION_MODES[self.observation]
        )
        return Blueprint(rules, BestCoinState(), coins)

    def observation_space(self) -> spaces.Space[Any]:
        observation_mode = OBSERVATION_MODES[self.observation]
        upper_bound = 2 * MAX_STEPS / COUNT_SCALE if observation_mode == COUNTS else 1
        return box(
            (1, 0, 1), (1, -1, 1), (self.coins * (1 if observation_mode == RAW else 2), 0, upper_bound)
        )

    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(2 * self.coins)

    def default_limit(self) -> float:
        """Exceed the cost of median elimination, the slowest built-in rule."""
        resolution = max(self.epsilon or self._compute_lead(), 1e-9)
        return min(128 * self.coins / resolution**2 * (9 * math.log(6 / self.delta) + 50), MAX_STEPS)

    def get_allowed_error(self) -> float:
        return self.delta

    def scene(self, episode: BestCoinEpisode) -> Scene:
        rates = (episode.items["heads"] + 1) / (episode.items["heads"] + episode.items["tails"] + 2)
        rows = make_scene_rows(episode, 2 * rates - 1, [f"bias about {rate:.3f}" for rate in rates], "coin")
        footer = (
            f"Coin {episode.state.selected_coin} was named."
            if episode.state.selected_coin >= 0
            else describe_last_toss(episode.state, "coin")
        )
        return Scene(
            f"Step {episode.clock.steps}. A bar to the right means more heads than tails.", rows, footer
        )

    def goal(self) -> str:
        task_parameters = {name for task in self.tasks for name in task}
        answer_text = (
            f"A coin whose chance is within {self.epsilon:g} of the best"
            if self.epsilon
            else "Only the best coin"
        )
        if "epsilon" in task_parameters:
            answer_text = "A coin that is close enough to the best"
        frequency_text = (
            "rarely" if "delta" in task_parameters else f"in at most {format_percent(self.delta)} of episodes"
        )
        return (
            f"Each of {self.coins} coins has its own unknown chance of heads. {self._describe_biases()}"
            f"Toss them as few times as you can, then name the best. {answer_text} is a right answer. "
            f"You may be wrong only {frequency_text}."
        )

    def _describe_biases(self) -> str:
        """Describe the distribution of the biases, unless they are a hidden list or depend on the task."""
        descriptions = set()
        for variant in self.get_task_variants():
            text = ""
            if variant.biases is None:
                upper_bound = 1 - variant.epsilon if variant.indifference_zone else 1
                text = f"The chances are drawn independently and uniformly from 0 to {upper_bound:g}. "
                if variant.indifference_zone:
                    text += f"The largest is then raised by {variant.epsilon:g}. "
            elif variant.indifference_zone:
                text = f"The best leads every other by more than {variant.epsilon:g}. "
            descriptions.add(text)
        return descriptions.pop() if len(descriptions) == 1 else ""

    def describe_turn(self, episode: BestCoinEpisode, observation: Array) -> str:
        return describe_coins(episode, self.observation, "coin")

    def observation_parts(self) -> list[tuple[str, int]]:
        header = [
            (f"(i + 1) / {self.coins} if coin i was just tossed, and 0 before the first toss", 1),
            (OUTCOME_DESCRIPTION, 1),
        ]
        if self.observation == "evidence":
            return [
                *header,
                ("each coin's estimated chance of heads, (heads + 1) / (tosses + 2)", self.coins),
                ("how uncertain each estimate is, 1 / sqrt(tosses + 1)", self.coins),
            ]
        parts = get_observation_parts(OBSERVATION_MODES[self.observation], self.coins, "coin")
        return header + (parts if self.observation == "counts" else parts[:1])

    def get_action_phrases(self) -> dict[str, Callable[..., float]]:
        return {
            TOSS_PHRASE: lambda coin: coin if coin < self.coins else -1,
            r"name coin (\d+)(?: as (?:the )?best)?": lambda coin: self.coins + coin,
        }

    def action_names(self) -> str:
        return (
            f"0 to {self.coins - 1} toss that coin; {self.coins} to {2 * self.coins - 1} end the episode, "
            f"and {self.coins} + i names coin i as the best"
        )

    def solve(self) -> Solution:
        if self.epsilon == 0:
            facts = {
                "lower bound for these biases": compute_instance_lower_bound(self.biases or (), self.delta)
            }
        else:
            facts = {
                "non-adaptive tosses": self.coins * self.compute_naive_sample_size(),
                "Mannor-Tsitsiklis order": self.coins / self.epsilon**2 * math.log(1 / self.delta),
            }
        return Solution(facts=facts, note="no optimum is known for the best of n coins, only bounds")

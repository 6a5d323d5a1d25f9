"""The settings of each learner as frozen dataclasses, and their tuned values from `settings.toml`."""

import dataclasses
import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from coinrace.envs.checks import InputError, check_choice, check_int, real
from coinrace.envs.problem import MAX_STEPS, Problem, solution
lazy from coinrace.envs.coins.supply import STEP_LIMIT_MULTIPLIER

MAX_TRAINING_STEPS = 10**11
MAX_CONTEXT = 4096
RESUME_LEARNING_RATE = 3e-4
INEXACT_GAP_GAMMA = 0.99
LONG_SEARCH_HORIZON = 300

type SettingValue = bool | int | float | str

_INT_LIMITS = frozendict(episode_limit=MAX_STEPS, context=MAX_CONTEXT)
_UNIT_INTERVAL_SETTINGS = frozenset(
    {"gamma", "gae_lambda", "final_rate", "exploration", "exploration_fraction", "exploration_final_eps"}
)


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """The settings of every learner. `docs/learners.md` describes the fields of the subclasses.

    A field that is None does not apply to the learner on its environment, and one with `init=False` is a
    constant of the learner. Neither is stored.

    Attributes:
        steps: The training budget in environment steps, or the maximum number of sweeps of value iteration.
        gamma: The discount factor.

    Raises:
        InputError: If a value has the wrong type or is out of range.
    """

    steps: int
    gamma: float

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None:
                object.__setattr__(self, field.name, check_setting(field.name, value))

    def to_dict(self) -> dict[str, SettingValue]:
        """Serialize the settings for a policy's card or a job's record.

        Returns:
            The value of each field that is an option and is not None, by name.
        """
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class ValueIterationSettings(LearnerSettings):
    """The settings of `value-iteration`."""


@dataclass(frozen=True, kw_only=True)
class TemporalDifferenceSettings(LearnerSettings):
    """The settings of `q-learning` and `sarsa`."""

    exploration: float
    step_decay: float


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(LearnerSettings):
    """The settings of every learner that trains a neural network, and therefore needs torch."""

    num_envs: int
    width: int
    deterministic: bool
    reward: Literal["cost", "finish", "gap"]
    reward_scale: float
    learning_rate: float
    final_rate: float
    n_steps: int
    frames: int | None = None
    context: int | None = None
    episode_limit: int | None = None
    opponent: Literal["varied", "plain"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reward == "finish" and self.gamma == 1:
            raise InputError(
                "gamma must be < 1 when reward='finish'; got gamma=1. Lower gamma, or set reward=cost"
            )
        if self.reward == "gap" and self.opponent == "varied":
            raise InputError("reward='gap' needs the opponent that the solver assumes: set opponent=plain")

    @property
    def frame_count(self) -> int:
        """The number of stacked observations; 1 for a recurrent learner, which has no `frames` option."""
        return self.frames or 1


@dataclass(frozen=True, kw_only=True)
class DQNSettings(NetworkSettings):
    """The settings of `dqn`."""

    buffer_size: int
    learning_starts: int
    batch_size: int
    train_freq: int
    gradient_steps: int
    target_update_interval: int
    exploration_fraction: float
    exploration_final_eps: float


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(NetworkSettings):
    """The settings that A2C and PPO have in common."""

    network: str
    gae_lambda: float
    ent_coef: float
    vf_coef: float
    log_std_init: float


@dataclass(frozen=True, kw_only=True)
class A2CSettings(ActorCriticSettings):
    """The settings of `a2c`."""

    normalize_advantage: bool


@dataclass(frozen=True, kw_only=True)
class PPOSettings(ActorCriticSettings):
    """The settings of `ppo` and `recurrent-ppo`. Stable-Baselines3 trains `mlp` and `lstm` with these."""

    batch_size: int
    n_epochs: int
    clip_range: float


@dataclass(frozen=True, kw_only=True)
class NativePPOSettings(PPOSettings):
    """The settings of the PPO loop in `ppo.py`, which trains the symmetric and memory networks."""

    activation: Literal["relu", "tanh"]
    critic: Literal["observation", "evidence", "memory"]
    memory: int | None = None
    one_slot: bool | None = None
    min_finishes: int | None = None


@dataclass(frozen=True, kw_only=True)
class GenericPPOSettings(NativePPOSettings):
    """The settings of PPO for `gru` and `transformer`, whose critic reads only the actor's features."""

    activation: Literal["relu", "tanh"] = dataclasses.field(default="relu", init=False)
    critic: Literal["observation", "evidence", "memory"] = dataclasses.field(default="memory", init=False)


@dataclass(frozen=True, kw_only=True)
class DaggerSettings(NetworkSettings):
    """The settings of `dagger`, which uses no reward."""

    network: str
    batch_size: int
    n_epochs: int
    gamma: float = dataclasses.field(default=0.0, init=False)
    reward: Literal["cost", "finish", "gap"] = dataclasses.field(default="cost", init=False)
    reward_scale: float = dataclasses.field(default=1.0, init=False)


_SETTINGS_CLASSES: Mapping[str, type[LearnerSettings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "dqn": DQNSettings,
    "recurrent-ppo": PPOSettings,
    "dagger": DaggerSettings,
    "value-iteration": ValueIterationSettings,
    "q-learning": TemporalDifferenceSettings,
    "sarsa": TemporalDifferenceSettings,
}
_SETTING_TYPES: Mapping[str, Any] = {
    field.name: field.type
    for settings_class in (*_SETTINGS_CLASSES.values(), NativePPOSettings)
    for field in dataclasses.fields(settings_class)
}


def get_learner_names() -> list[str]:
    """List the algorithms that `train` accepts.

    Returns:
        The algorithms' names.
    """
    return list(_SETTINGS_CLASSES)


def needs_torch(algorithm: str) -> bool:
    """Say whether a learner trains a neural network.

    Args:
        algorithm: One of `get_learner_names()`.

    Returns:
        Whether it needs the `rl` extra.
    """
    return issubclass(_SETTINGS_CLASSES[algorithm], NetworkSettings)


def check_setting(name: str, value: Any) -> SettingValue:
    """Validate one setting against the type of its dataclass field and its range.

    Args:
        name: The option name.
        value: The value to validate.

    Returns:
        The value, converted to the field's type.

    Raises:
        InputError: If no learner has the option, or `value` has the wrong type or is out of range.
    """
    value_type = _SETTING_TYPES[check_choice("setting", name, _SETTING_TYPES)]
    if NoneType in get_args(value_type):
        value_type = get_args(value_type)[0]
    if get_origin(value_type) is Literal:
        return check_choice(name, value, get_args(value_type))
    if value_type is int:
        return check_int(name, value, 1, _INT_LIMITS.get(name, MAX_TRAINING_STEPS))
    if value_type is float:
        low = -100 if name == "log_std_init" else 0
        high = 1 if name in _UNIT_INTERVAL_SETTINGS else 1e12
        return real(name, value, low, high)
    if isinstance(value, bool | str) and isinstance(value, value_type):
        return value
    raise InputError(f"{name} must be a {value_type.__name__}; got {value!r}")


def resolve_settings(
    algorithm: str, env_id: str, problem: Problem, options: Mapping[str, Any]
) -> LearnerSettings:
    """Merge the algorithm's defaults, each matching tuned entry and the user's options, in that order.

    Args:
        algorithm: The learner's name.
        env_id: The id of the training environment.
        problem: The parameters of the training environment.
        options: The user's overrides, by option name.

    Returns:
        The settings. Their class determines the trainer.

    Raises:
        InputError: If the algorithm is unknown, or an option is invalid or does not apply.
    """
    config = _load_config()
    settings_class = _SETTINGS_CLASSES[check_choice("algorithm", algorithm, _SETTINGS_CLASSES)]
    values = dict(config["defaults"][algorithm])
    if "network" in options and algorithm in config["networks"]:
        _check_network(algorithm, options["network"], config["networks"])
    is_long_search = _estimate_search_length(problem) > LONG_SEARCH_HORIZON
    for entry in config["tuned"]:
        conditions = {
            "algorithms": algorithm,
            "envs": env_id,
            "observations": problem.observation,
            "networks": options.get("network", values.get("network")),
            "tasks": bool(problem.tasks),
            "long_search": is_long_search,
        }
        if all(key not in entry or value in entry[key] for key, value in conditions.items()):
            if "finish" in entry:
                values |= _compute_finish_settings(problem, entry["finish"])
            values |= entry.get("settings", {})
    if options.get("reward") == "gap" and "reward" in values:
        values |= _compute_gap_settings(problem)
        if "opponent" in values:
            values["opponent"] = "plain"
    for name, value in options.items():
        check_choice(f"setting of {algorithm}", name, values)
        values[name] = check_setting(name, value)
    if settings_class is PPOSettings and values["network"] in ("gru", "transformer"):
        settings_class = GenericPPOSettings
    elif settings_class is PPOSettings and values["network"] not in ("mlp", "lstm"):
        settings_class = NativePPOSettings
    return settings_class(**values)


def _check_network(algorithm: str, network: Any, networks_by_algorithm: Mapping[str, list[str]]) -> None:
    algorithms = [name for name, networks in networks_by_algorithm.items() if network in networks]
    if algorithms and algorithm not in algorithms:
        raise InputError(f"network={network} is trained by {' or '.join(algorithms)}, not by {algorithm}")
    check_choice("network", network, networks_by_algorithm[algorithm])


def resolve_settings_dict(
    algorithm: str, env_id: str, problem: Problem, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `resolve_settings(...)` as plain data, which `train` accepts as its options.

    Args:
        algorithm: The learner's name.
        env_id: The id of the training environment.
        problem: The parameters of the training environment.
        options: The user's overrides, by option name.

    Returns:
        The value of every option that applies, by name.

    Raises:
        InputError: If the algorithm is unknown, or an option is invalid or does not apply.
    """
    return resolve_settings(algorithm, env_id, problem, options).to_dict()


@functools.cache
def _load_config() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("settings.toml").read_text("utf-8"))


def _compute_gap_settings(problem: Problem) -> dict[str, SettingValue]:
    """An exact gap includes all later consequences of its action, so it needs no discount."""
    solved = solution(problem.get_task_variants()[0])
    if solved.judge is None:
        raise InputError(f"reward='gap' needs a known optimum: {solved.note}")
    return {"gamma": 0.0 if solved.judge.is_exact_per_step else INEXACT_GAP_GAMMA, "reward_scale": 1.0}


def _estimate_search_length(problem: Problem) -> float:
    """Estimate the number of tosses from the public default step limit, without the solver."""
    return max(variant.default_limit() for variant in problem.get_task_variants()) / STEP_LIMIT_MULTIPLIER


def _compute_finish_settings(problem: Problem, horizon_factor: float) -> dict[str, SettingValue]:
    """Scale `gamma` and `episode_limit` to the search's length."""
    horizon = round(max(horizon_factor * _estimate_search_length(problem), 10))
    return {"reward": "finish", "reward_scale": 1.0, "gamma": 1 - 1 / horizon, "episode_limit": 4 * horizon}

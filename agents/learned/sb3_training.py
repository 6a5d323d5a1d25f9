"""Training with Stable-Baselines3. A learner receives observations and rewards; only `reward=gap` uses the solver."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from coinrace.agents.learned.architecture import check_saved_shapes
from coinrace.agents.learned.card import PolicyCard
from coinrace.agents.learned.policy import LearnedAgent, StepCallback
from coinrace.agents.learned.settings import ActorCriticSettings, DQNSettings, NetworkSettings
from coinrace.agents.learned.teacher import Teacher, TeacherFactory
from coinrace.agents.learned.training_task import build_training_problem, shape_rewards
from coinrace.envs.checks import InputError, require_extra
from coinrace.envs.problem import Problem

with require_extra("rl"):
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import A2C, DQN, PPO
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.logger import KVWriter, Logger
    from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack

from coinrace.agents.learned.symmetric_policy import SymmetricPolicy
from coinrace.envs.interfaces.sb3 import SB3Env

_MODEL_CLASSES: dict[str, Any] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "recurrent-ppo": RecurrentPPO}
# Every other setting is a keyword argument of the SB3 model's constructor.
_NON_CONSTRUCTOR_SETTINGS = (
    *("steps", "num_envs", "network", "width", "frames", "final_rate", "log_std_init", "deterministic"),
    *("reward", "reward_scale", "episode_limit", "opponent"),
)


# Called with a scalar's name, its value and the number of training steps.
type ScalarLogger = Callable[[str, float, int], None]


class _ScalarWriter(KVWriter):
    """Forwards SB3's scalars to the caller's log, so that a log directory has only one writer."""

    def __init__(self, log_scalar: ScalarLogger, initial_steps: int) -> None:
        self.log_scalar = log_scalar
        self.initial_steps = initial_steps

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        for name, value in key_values.items():
            if "tensorboard" not in key_excluded[name] and isinstance(value, int | float | np.number):
                self.log_scalar(name, float(value), self.initial_steps + step)


class _RewardShapingWrapper(VecEnvWrapper):
    def __init__(self, env: SB3Env, settings: NetworkSettings, teacher: Teacher | None) -> None:
        super().__init__(env)
        self.settings = settings
        self.teacher = teacher
        self.batch = env.batch

    def step_async(self, actions: Any) -> None:
        if self.teacher:
            self.gaps = self.teacher.compute_gaps(self.batch.arrays, actions)
        self.venv.step_async(actions)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        if self.teacher:
            rewards = -self.gaps
        terminated = dones.copy()
        terminated[dones] = [not infos[index]["TimeLimit.truncated"] for index in dones.nonzero()[0]]
        return observations, shape_rewards(self.settings, rewards, terminated), dones, infos


def build_model(
    card: PolicyCard,
    settings: NetworkSettings,
    problem: Problem,
    seed: int,
    make_teacher: TeacherFactory | None = None,
) -> BaseAlgorithm:
    """Build the untrained SB3 model that a card describes, with its training envs.

    Args:
        card: The new policy's card.
        settings: The learner's settings.
        problem: The problem to train on.
        seed: The seed of the model and the envs, below 2³².
        make_teacher: The source of the gaps that replace the rewards, if `reward` is `gap`.

    Returns:
        The model.

    Raises:
        InputError: If the algorithm or its settings do not fit the problem.
    """
    if isinstance(settings, DQNSettings) and not isinstance(problem.action_space(), spaces.Discrete):
        raise InputError(
            "dqn needs a Discrete action space, and this environment takes a stake: use ppo or a2c"
        )
    base_env = SB3Env(build_training_problem(problem, settings), settings.num_envs, seed)
    teacher = make_teacher(base_env.batch.problem, settings.num_envs) if make_teacher else None
    env: VecEnv = _RewardShapingWrapper(base_env, settings, teacher)
    if settings.frame_count > 1:
        if card["discrete"]:
            raise InputError(
                f"frames must be 1 when the observation is a state number; got frames={settings.frames}"
            )
        env = VecFrameStack(env, settings.frame_count)

    policy_class: Any = "MlpPolicy"
    policy_kwargs: dict[str, Any] = {"net_arch": [settings.width, settings.width]}
    if card["network"] == "lstm":
        policy_class = "MlpLstmPolicy"
        policy_kwargs = {"net_arch": [settings.width], "lstm_hidden_size": settings.width}
    elif card["network"] == "symmetric":
        policy_class = SymmetricPolicy
        policy_kwargs = {"card": card}
    if isinstance(settings, ActorCriticSettings):
        policy_kwargs["log_std_init"] = settings.log_std_init

    model_kwargs: dict[str, Any] = {
        name: value for name, value in settings.to_dict().items() if name not in _NON_CONSTRUCTOR_SETTINGS
    }
    model_kwargs["learning_rate"] = functools.partial(_compute_learning_rate, settings)
    try:
        model: BaseAlgorithm = _MODEL_CLASSES[card["algorithm"]](
            policy_class, env, policy_kwargs=policy_kwargs, seed=seed, device="cpu", **model_kwargs
        )
    except (AssertionError, ValueError) as error:
        raise InputError(f"invalid settings for {card['algorithm']}: {error}") from None
    return model


def _compute_learning_rate(settings: NetworkSettings, progress_remaining: float) -> float:
    decay_factor = settings.final_rate + (1 - settings.final_rate) * max(progress_remaining, 0)
    return settings.learning_rate * decay_factor


def train_sb3(
    card: PolicyCard,
    settings: NetworkSettings,
    problem: Problem,
    seed: int,
    start: LearnedAgent | None,
    on_step: StepCallback,
    make_teacher: TeacherFactory | None,
    log_scalar: ScalarLogger | None,
) -> LearnedAgent:
    """Train a policy with Stable-Baselines3.

    Args:
        card: The new policy's card. Its `steps` is updated in place.
        settings: The learner's settings.
        problem: The problem to train on.
        seed: The seed of the model and the envs, below 2³².
        start: The policy to resume from, if any.
        on_step: Called before the first step of the vector env, and after each.
        make_teacher: The source of the gaps that replace the rewards, if `reward` is `gap`.
        log_scalar: Receives SB3's training statistics, if given.

    Returns:
        The policy after the last update.

    Raises:
        InputError: If `start` has other shapes, or the settings do not fit the problem.
    """
    model = build_model(card, settings, problem, seed, make_teacher)
    if start is not None:
        shapes = {name: tuple(tensor.shape) for name, tensor in model.policy.state_dict().items()}
        check_saved_shapes(start.arrays, shapes)
        model.policy.load_state_dict(
            {name: torch.from_numpy(np.array(start.arrays[name])) for name in shapes}
        )
    model.set_logger(Logger(None, [_ScalarWriter(log_scalar, card["steps"])] if log_scalar else []))

    def take_snapshot() -> LearnedAgent:
        arrays = {name: tensor.numpy().copy() for name, tensor in model.policy.state_dict().items()}
        return LearnedAgent(card.copy(), arrays)

    def report_step(*_: Any) -> bool:
        on_step(model.num_timesteps, take_snapshot)
        return True

    report_step()
    model.learn(settings.steps, callback=report_step)
    card["steps"] += model.num_timesteps
    return take_snapshot()

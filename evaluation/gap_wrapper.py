"""The base classes of `GapInfo` and `GapReward`: wrappers with a `GapMeter` that follows the env's episodes."""

from typing import Any

import gymnasium as gym
import numpy as np

from coinrace.envs.actions import ActionValidator
from coinrace.envs.checks import InputError
from coinrace.envs.identify import identify
from coinrace.envs.interfaces.single import SingleEnv
from coinrace.envs.interfaces.vector import NativeVectorEnv
from coinrace.envs.records import Array
from coinrace.evaluation.diagnostics.oracle import GapMeter


class GapWrapper[Meter: GapMeter](gym.Wrapper[Any, Any, Any, Any]):
    """Wraps a single env. `public_name` is the name of the wrapper in error messages."""

    def __init__(self, env: gym.Env[Any, Any], meter_class: type[Meter], public_name: str) -> None:
        self._base_env = _get_base_env(env, SingleEnv, public_name)
        super().__init__(env)
        self._validator = ActionValidator(self._base_env.action_space)
        self._start_problem = self._base_env.problem
        self._meter = meter_class(self._start_problem, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode.

        Args:
            seed: As in Gymnasium.
            options: As in the wrapped environment.

        Returns:
            The observation and `info`.
        """
        start_problem = self._base_env.problem.with_reset_options(options or {})
        if start_problem != self._start_problem:
            self._meter = type(self._meter)(start_problem, 1)
            self._start_problem = start_problem
        return self.env.reset(seed=seed, options=options)

    def _convert_to_batch(self, action: Any) -> Array:
        return np.array([self._validator.validate_action(action)])


class VectorGapWrapper[Meter: GapMeter](gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """Wraps the native vector env. `public_name` is the name of the wrapper in error messages."""

    def __init__(
        self, env: gym.vector.VectorEnv[Any, Any, Any], meter_class: type[Meter], public_name: str
    ) -> None:
        self._base_env = _get_base_env(env, NativeVectorEnv, public_name)
        super().__init__(env)
        self._public_name = public_name
        self._meter = meter_class(self._base_env.problem, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        problem = self._base_env.problem
        if problem.with_reset_options(options or {}) is not problem:
            raise InputError(
                f"{self._public_name} around a vector env takes no start in reset's options: give it to gym.make_vec"
            )
        return self.env.reset(seed=seed, options=options)


def _get_base_env[T](env: Any, base_class: type[T], public_name: str) -> T:
    """Return `env.unwrapped`, if it is a `base_class` and no wrapper around it changes observations or actions."""
    base_env = getattr(env, "unwrapped", None)
    if isinstance(base_env, base_class):
        identify(env, uses_rewards=False)
        return base_env
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            f"{public_name} wraps the native vector env. In any other vector, wrap each env by itself"
        )
    raise InputError(f"{public_name} wraps a coinrace environment from gym.make or gym.make_vec, not {env!r}")

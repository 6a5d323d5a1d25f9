"""Minus each action's gap as the reward, which takes credit assignment out of a learning problem."""

from typing import Any

import gymnasium as gym
import numpy as np

from coinrace.evaluation.diagnostics.oracle import GapMeter
from coinrace.evaluation.gap_wrapper import GapWrapper, VectorGapWrapper


class GapReward(GapWrapper[GapMeter], gym.utils.RecordConstructorArgs):
    """Replaces the reward by minus the action's gap.

    Where `gap_is_exact`, the optimal action is the one with the highest reward, so a learner needs no discount:
    use gamma=0. Otherwise the gap is only a shaped reward, and needs a discount near 1. With tasks, it is the gap
    to an oracle who knows the task.

    Args:
        env: An environment from `gym.make` or `gym.make_vec`.

    Attributes:
        gap_is_exact: Whether each step's gap is exact, and not only their sum over an episode.

    Raises:
        InputError: If the environment has no known optimum, or a wrapper inside changes observations or actions.
    """

    def __new__(cls, env: Any = None) -> Any:
        return VectorGapReward(env) if isinstance(env, gym.vector.VectorEnv) else super().__new__(cls)

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env, GapMeter, "GapReward")
        self.gap_is_exact = self._meter.is_exact

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take an action.

        Args:
            action: An action of the wrapped environment.

        Returns:
            Gymnasium's five values, with minus the action's gap as the reward.
        """
        gaps = self._meter.compute_gaps(self._base_env.arrays, self._convert_to_batch(action))
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, 0.0 - gaps.item(), terminated, truncated, info


class VectorGapReward(VectorGapWrapper[GapMeter]):
    """What `GapReward` returns for a native vector env. A step that only resets has reward 0."""

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, GapMeter, "GapReward")
        self.gap_is_exact = self._meter.is_exact

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._base_env.check_ready()  # the judge must not learn from a step that is then refused
        gaps = self._meter.compute_gaps(self._base_env.batch.arrays, actions)
        observations, _, terminated, truncated, info = self.env.step(actions)
        return observations, np.subtract(0.0, gaps, out=gaps), terminated, truncated, info

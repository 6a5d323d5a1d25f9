"""The optimal action and each action's gap, while an episode is being played."""

from typing import Any

import gymnasium as gym
import numpy as np

from coinrace.envs.interfaces.text import TextEnv
from coinrace.envs.records import Array, BatchArrays, get_record_dtype
from coinrace.evaluation.diagnostics.oracle import Oracle
from coinrace.evaluation.gap_wrapper import GapWrapper, VectorGapWrapper

_SINGLE_ENV_MASK = np.ones(1, bool)


def _describe_actions(oracle: Oracle, envs: BatchArrays, actions: Any) -> dict[str, Array]:
    """Return the gaps of the actions that are about to be taken."""
    info = {"gap": oracle.compute_gaps(envs, actions)}
    if oracle.bayes_judge:
        info["bayes_gap"] = oracle.compute_bayes_gaps(envs, actions)
    return info


def _make_zero_gaps(oracle: Oracle, num_envs: int) -> dict[str, Array]:
    """Return the keys of `_describe_actions` for `reset`, which takes no action."""
    names = ("gap", "bayes_gap") if oracle.bayes_judge else ("gap",)
    return {name: np.zeros(num_envs) for name in names}


def _describe_observations(
    oracle: Oracle, envs: BatchArrays, observations: Any, mask: Array, action_space: gym.Space[Any]
) -> dict[str, Array]:
    def convert_actions(actions: Array) -> Array:
        return actions.astype(action_space.dtype).reshape(len(mask), *action_space.shape or ())

    info = {
        "gap_is_exact": np.full(len(mask), oracle.is_exact),
        "optimal_action": convert_actions(oracle.compute_optimal_actions(envs, observations, mask)),
    }
    if len(envs.rules) > 1:
        info["gap_is_to_oracle"] = np.ones(len(mask), bool)
    if oracle.bayes_judge:
        info["bayes_action"] = convert_actions(oracle.compute_bayes_actions(envs, observations, mask))
    if oracle.has_action_gaps:
        info["action_gaps"] = oracle.compute_action_gaps(envs)
    if (beliefs := oracle.compute_beliefs(envs)) is not None:
        info["belief"] = beliefs
    return info


class GapInfo(GapWrapper[Oracle], gym.utils.RecordConstructorArgs):
    """Adds to `info` the `gap` of the action just taken, and the `optimal_action` for the new observation.

    The mean of an episode's summed gaps is the policy's cost above the optimum. Where `gap_is_exact` is false,
    that still holds, but a single step's gap is approximate. `action_gaps` has the gap of every action at the new
    observation, and `belief` the posterior given the observations. With tasks, gaps and optimal actions come from
    an oracle who knows the task, and `bayes_gap` and `bayes_action` from the best policy that does not.

    Wrappers that change observations or actions go outside this one. Every `info` has the same keys, as Minari
    requires: those of the last one are 0 until the episode ends.

    Args:
        env: An environment from `gym.make` or `gym.make_vec`, or a `TextEnv`.

    Raises:
        InputError: If the environment has no known optimum, or a wrapper inside changes observations or actions.
    """

    def __new__(cls, env: Any = None) -> Any:
        if isinstance(env, TextEnv):  # the oracle needs numeric observations and actions
            return env.wrap_inner_env(cls)
        return VectorGapInfo(env) if isinstance(env, gym.vector.VectorEnv) else super().__new__(cls)

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env, Oracle, "GapInfo")
        problem = self._base_env.problem
        blank = np.zeros(1, get_record_dtype(problem.summary))
        self._blank_summary = dict(zip(blank.dtype.names or (), blank.item()))
        if problem.tasks:
            self._blank_summary["task"] = -1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode.

        Args:
            seed: As in Gymnasium.
            options: As in the wrapped environment.

        Returns:
            The observation, and an `info` with its optimal action.
        """
        observation, info = super().reset(seed=seed, options=options)
        return observation, self._make_info(observation, info, _make_zero_gaps(self._meter, 1))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take an action.

        Args:
            action: An action of the wrapped environment.

        Returns:
            Gymnasium's five values, with the action's gap in `info`.
        """
        gaps = _describe_actions(self._meter, self._base_env.arrays, self._convert_to_batch(action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._make_info(observation, info, gaps)

    def _make_info(self, observation: Any, info: dict[str, Any], gaps: dict[str, Array]) -> dict[str, Any]:
        base_env = self._base_env
        columns = gaps | _describe_observations(
            self._meter, base_env.arrays, observation, _SINGLE_ENV_MASK, base_env.action_space
        )
        row = {name: column.item() if column.ndim == 1 else column[0] for name, column in columns.items()}
        return self._blank_summary | info | row


class VectorGapInfo(VectorGapWrapper[Oracle]):
    """What `GapInfo` returns for a native vector env. Each key holds an array. A step that only resets has gap 0."""

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, Oracle, "GapInfo")

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Read first, since some wrappers remove the mask from `options`.
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        observations, info = super().reset(seed=seed, options=options)
        gaps = _make_zero_gaps(self._meter, self.num_envs)
        return observations, info | self._make_info(observations, mask, gaps)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._base_env.check_ready()  # the oracle must not learn from a step that is then refused
        gaps = _describe_actions(self._meter, self._base_env.batch.arrays, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        info = info | self._make_info(observations, np.ones(self.num_envs, bool), gaps)
        return observations, rewards, terminated, truncated, info

    def _make_info(self, observations: Array, mask: Array, gaps: dict[str, Array]) -> dict[str, Any]:
        base_env = self._base_env
        info = gaps | _describe_observations(
            self._meter, base_env.batch.arrays, observations, mask, base_env.single_action_space
        )
        return info | {f"_{name}": mask for name in info}

"""The interface for Stable-Baselines3, whose `VecEnv` is not Gymnasium's `VectorEnv`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from coinrace.envs.checks import InputError, require_extra
from coinrace.envs.interfaces import rendering
from coinrace.envs.interfaces.batch import Batch
from coinrace.envs.interfaces.episode_queue import EpisodeQueue
from coinrace.envs.interfaces.single import make_single
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array, BatchArrays

with require_extra("rl"):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices


class SB3Env(VecEnv):
    """Resets in the same step, and reports each finished episode as SB3's `Monitor` would."""

    def __init__(
        self, problem: Problem, num_envs: int, seed: int | None, render_mode: str | None = None
    ) -> None:
        self.problem = problem
        self.batch = Batch(problem, num_envs)
        self._single_env = make_single(problem, render_mode)
        self.render_mode = rendering.check_render_mode(render_mode)
        super().__init__(self.batch.num_envs, problem.observation_space(), problem.action_space())
        self.metadata = dict(rendering.METADATA)
        self.batch.seed(seed)
        # If it is set, the reward is minus the gap.
        self.compute_gaps: Callable[[BatchArrays, Any], Array] | None = None
        self._next_seed: int | None = None
        self._returns = np.zeros(self.num_envs)
        self._start_time = time.time()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Takes effect at the next reset. SB3's own `seed + i` would make seeds 0 and 1 share their envs."""
        self._next_seed = seed
        return [seed] * self.num_envs

    def attach_queue(self, queue: EpisodeQueue, slot: int, seed: int) -> None:
        """From now on, play the episodes of `queue`."""
        self.batch.queue = queue
        self._next_seed = None

    def reset(self) -> Array:
        if any(options != self._options[0] for options in self._options):
            raise InputError("all envs must be given the same reset options")
        if self._next_seed is not None:
            self.batch.seed(self._next_seed)
        observations = self.batch.reset(self._options[0])
        self._next_seed = None
        self._reset_options()
        self._returns[:] = 0
        return observations

    def step_async(self, actions: Array) -> None:
        self._pending_actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        gaps = None
        if self.compute_gaps and self.batch.started:
            gaps = self.compute_gaps(self.batch.arrays, self._pending_actions)
        observations, rewards, terminated, truncated, finished_count = self.batch.step(self._pending_actions)
        if gaps is not None:
            rewards = 0.0 - gaps
        self._returns += rewards
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if finished_count:
            indices = np.flatnonzero(done)
            names = self.batch.summaries.dtype.names or ()
            elapsed = round(time.time() - self._start_time, 6)
            for env_index, summary, final_observation, is_truncated, episode_return, length in zip(
                indices.tolist(),
                self.batch.summaries[indices].tolist(),
                observations[indices],
                truncated[indices].tolist(),
                self._returns[indices].tolist(),
                self.batch.arrays.clocks["steps"][indices].tolist(),
            ):
                infos[env_index] = {
                    **dict(zip(names, summary)),
                    "terminal_observation": final_observation,
                    "TimeLimit.truncated": is_truncated,
                    "episode": {"r": episode_return, "l": length, "t": elapsed},
                }
                if self.problem.tasks:
                    infos[env_index]["task"] = int(self.batch.arrays.clocks["task"][env_index])
            self._returns[indices] = 0
            self.batch.restart(indices, observations)
        return observations, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        """There is nothing to release."""

    def get_images(self) -> Sequence[Array | None]:
        return [
            rendering.render_env(self.problem, self.batch.arrays, env_index, "rgb_array")
            for env_index in range(self.num_envs)
        ]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [self._single_env.get_shared_attribute(attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise InputError(f"cannot set {attr_name!r}: the parameters are fixed when the env is made")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name != "render":
            raise InputError(f"cannot call {method_name!r}: the envs are rows of one array, not objects")
        arrays = self.batch.arrays
        mode = self.render_mode
        return [
            rendering.render_env(self.problem, arrays, env_index, mode)
            for env_index in self._get_indices(indices)
        ]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

"""Many episodes stepped by one compiled loop. The Gymnasium vector env and the SB3 env both use it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from coinrace.envs.actions import ActionValidator
from coinrace.envs.checks import InputError, check_int
from coinrace.envs.compiling import compile_loop
from coinrace.envs.engine import (
    MAX_ENVS,
    allocate_envs,
    allocate_observations,
    apply_reset_options,
    are_in_range,
    build_engine,
    get_specialized_item_count,
    reshape_observations,
)
from coinrace.envs.interfaces.episode_queue import EpisodeQueue
from coinrace.envs.interfaces.threads import partition_batch, run_partitions
from coinrace.envs.problem import Dynamics, Problem
from coinrace.envs.randomness import Purpose, make_root_keys
from coinrace.envs.records import Array, BatchArrays, get_record_dtype, view_episode
from coinrace.envs.tasks import parse_task_option

_BLOCK_SIZE = 32  # envs that are stepped and then observed while they are in the processor's cache


@functools.cache
def _build_loops(
    dynamics: Dynamics, item_count: int = 0, observation_length: int = 0
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """With `item_count` and `observation_length`, the step is specialized to those sizes and to one task."""
    begin, advance = build_engine(dynamics)
    observe = dynamics.observe
    refresh = dynamics.refresh or observe
    in_place = dynamics.refresh is not None

    def reset_envs(arrays: BatchArrays, indices: Array, observations: Array, begins_episode: bool) -> None:
        for env_index in indices:
            if begins_episode:
                begin(arrays, env_index)
            observe(view_episode(arrays, env_index), observations[env_index])

    def step_envs(
        arrays: BatchArrays,
        actions: Array,
        low: Any,
        high: Any,
        observations: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
        summaries: Array,
        start: int,
        stop: int,
    ) -> int:
        """Step the envs from `start` to `stop`, unless an action in the whole batch is out of range."""
        sizes = len(arrays.rules), arrays.items.shape[1], observations.shape[1]
        if not are_in_range(actions, low, high) or (
            item_count and sizes != (1, item_count, observation_length)
        ):
            return -1
        finished_count = 0  # from here on the compiler knows the sizes
        for block_start in range(start, stop, _BLOCK_SIZE):
            block = range(block_start, min(block_start + _BLOCK_SIZE, stop))
            for env_index in block:
                clock = arrays.clocks[env_index]
                if clock.running:
                    cost, is_terminated, is_truncated = advance(
                        arrays, env_index, actions[env_index], summaries[env_index]
                    )
                    rewards[env_index] = 0.0 - cost - clock.penalty
                    terminated[env_index] = is_terminated
                    truncated[env_index] = is_truncated
                    finished_count += not clock.running
                else:
                    begin(arrays, env_index)
                    if in_place:
                        observe(view_episode(arrays, env_index), observations[env_index])
                    rewards[env_index] = 0.0
                    terminated[env_index] = truncated[env_index] = False
            for env_index in block:  # two short loops run faster than one long one
                refresh(view_episode(arrays, env_index), observations[env_index])
        return finished_count

    return reset_envs, step_envs


class Batch:
    """An env begins its next episode on `restart`, or else in place of its next step."""

    def __init__(self, problem: Problem, num_envs: int) -> None:
        self.problem = problem
        self.num_envs = check_int("num_envs", num_envs, 1, MAX_ENVS)
        self.arrays = allocate_envs(problem, self.num_envs)
        # An env's row is valid only just after its episode has finished.
        self.summaries = np.zeros(self.num_envs, get_record_dtype(problem.summary))
        self.started = False
        self.queue: EpisodeQueue | None = None  # if set, it chooses the episodes and logs the actions
        self.on_step: Callable[[], None] | None = (
            None  # called before each step, which it may refuse by raising
        )
        self._space = problem.observation_space()
        self._validator = ActionValidator(problem.action_space())
        self._shape = (self.num_envs, allocate_observations(self._space, 1).shape[1])
        self._dtype = self._space.dtype
        self._is_discrete = not self._space.shape
        # Where a step changes only a few numbers, the observations are updated in a buffer and copied out.
        self._buffer = np.zeros(self._shape, self._dtype) if problem.dynamics.refresh else None
        self._partitions = partition_batch(self.num_envs, self._shape[1] + 4)
        self.seed(None)

    def seed(self, seed: int | Sequence[int | None] | None, indices: Array | slice = slice(None)) -> None:
        """One seed gives each env its own stream. A list gives each the stream of a single env."""
        if self.queue:
            self.queue.check_reset_arguments(seed, None)
        if np.ndim(seed) == 0:  # type: ignore[arg-type]
            root_keys = make_root_keys(seed, Purpose.PLAY, self.num_envs)  # type: ignore[arg-type]
            has_seed = np.ones(self.num_envs, bool)
        else:
            seeds = list(seed)  # type: ignore[arg-type]
            if len(seeds) != self.num_envs:
                raise InputError(f"expected one seed for each of the {self.num_envs} envs, not {len(seeds)}")
            root_keys = np.concatenate([make_root_keys(env_seed, Purpose.PLAY) for env_seed in seeds])
            has_seed = np.array([env_seed is not None for env_seed in seeds])
        seeded_indices = np.arange(self.num_envs)[indices][has_seed[indices]]
        self.arrays.clocks["stream"][seeded_indices] = root_keys[seeded_indices]
        self.arrays.clocks["episode"][seeded_indices] = self.arrays.clocks["held_task"][seeded_indices] = 0

    def reset(self, options: dict[str, Any] | None = None) -> Array:
        observations = reshape_observations(self._space, np.empty(self._shape, self._dtype))
        self.restart(np.arange(self.num_envs), observations, options)
        self.started = True
        return observations

    def restart(self, indices: Array, observations: Array, options: dict[str, Any] | None = None) -> None:
        """Begin the next episode in these envs, and overwrite their rows of `observations`."""
        if self.queue:
            self.queue.check_reset_arguments(None, options)
            self._assign_episodes(self.queue, indices)
            options = None  # the queue chooses the task
        start = apply_reset_options(self.arrays, self.problem, options)
        if (held_task := parse_task_option(self.problem, options, self.num_envs)) is not None:
            self.arrays.clocks["held_task"][indices] = held_task[indices]
        self._reset(start, indices, observations.reshape(self._shape), True)
        if self._buffer is not None:
            self._buffer[indices] = observations.reshape(self._shape)[indices]

    def _assign_episodes(self, queue: EpisodeQueue, indices: Array) -> None:
        for env_index in indices.tolist():
            queue.assign_episode(env_index, self.arrays.clocks, env_index)

    def observe(self) -> Array:
        observations = np.empty(self._shape, self._dtype)
        self._reset(self.arrays, np.arange(self.num_envs), observations, False)
        return reshape_observations(self._space, observations)

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, int]:
        """Return observations, rewards, terminated, truncated, and the number of episodes that finished."""
        if not self.started:
            raise ResetNeeded("call reset() before step()")
        if self.on_step:
            actions = self._validator.validate_batch(actions, self.num_envs)
            self.on_step()
        if self.queue:
            actions = self._validator.validate_batch(actions, self.num_envs)
            running = self.arrays.clocks["running"]
            self.queue.log_step(running, actions)
            self._assign_episodes(self.queue, np.flatnonzero(~running))
        arguments = self._make_step_arguments(actions)
        observations, rewards, terminated, truncated = arguments[4:8]
        if len(self._partitions) == 1:
            finished_count = self._step(*arguments, 0, self.num_envs)
            observations = observations if self._buffer is None else observations.copy()
        else:
            observations = observations if self._buffer is None else np.empty_like(observations)
            finished_count = run_partitions(
                functools.partial(self._step_partition, self._step, arguments, observations), self._partitions
            )
        if finished_count < 0:  # an action is out of range, and no env has been stepped: clip it or raise
            return self.step(self._validator.validate_batch(actions, self.num_envs))
        return (
            observations[:, 0] if self._is_discrete else observations,
            rewards,
            terminated,
            truncated,
            finished_count,
        )

    def _step_partition(
        self, step: Callable[..., int], arguments: Any, observations: Array, start: int, stop: int
    ) -> int:
        finished_count = step(*arguments, start, stop)
        if self._buffer is not None:
            observations[start:stop] = self._buffer[start:stop]
        return finished_count

    def _make_step_arguments(self, actions: Any) -> tuple[Any, ...]:
        num_envs = self.num_envs
        validator = self._validator
        return (
            self.arrays,
            validator.convert_batch(actions, num_envs),
            validator.low,
            validator.high,
            np.empty(self._shape, self._dtype) if self._buffer is None else self._buffer,
            np.empty(num_envs),
            np.empty(num_envs, bool),
            np.empty(num_envs, bool),
            self.summaries,
        )

    @functools.cached_property
    def _reset(self) -> Callable[..., Any]:
        examples = self.arrays, np.arange(1), allocate_observations(self._space, 1), True
        return compile_loop(_build_loops(self.problem.dynamics)[0], *examples)

    @functools.cached_property
    def _step(self) -> Callable[..., Any]:
        item_count = get_specialized_item_count(self.problem, self.num_envs)
        sizes = (item_count, self._shape[1]) if item_count else ()
        return compile_loop(
            _build_loops(self.problem.dynamics, *sizes)[1],
            *self._make_step_arguments(np.zeros(self.num_envs)),
            0,
            0,
            nogil=True,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_reset", "_step")}

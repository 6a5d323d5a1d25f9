"""The episode lifecycle, shared by every problem and every interface."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from coinrace.envs.checks import TooLargeError
from coinrace.envs.compiling import kernel
from coinrace.envs.problem import Dynamics, Problem
from coinrace.envs.randomness import sample_index
from coinrace.envs.records import (
    Array,
    BatchArrays,
    advance_episode_key,
    allocate_batch,
    restore_initial_state,
    view_episode,
)

MAX_ENVS = 2**22
MAX_TOTAL_ITEMS = 2**26  # num_envs times the number of coins or experts

_TASK_KEY_INDEX = -2  # the index under an episode's key that samples its task; problems use indices from 0


class Engine(NamedTuple):
    """The kernels that start and step an episode of one problem class."""

    begin_episode: Callable[[BatchArrays, int], None]
    advance_episode: Callable[[BatchArrays, int, Any, Any], tuple[float, bool, bool]]


@functools.cache
def build_engine(dynamics: Dynamics) -> Engine:
    """Add task sampling, step counting and truncation to the kernels of `dynamics`."""
    reset = dynamics.reset
    step = dynamics.step
    summarize = dynamics.summarize

    @kernel
    def begin_episode(arrays: BatchArrays, env_index: int) -> None:
        """Start the next episode of this env's stream."""
        clock = arrays.clocks[env_index]
        advance_episode_key(clock)
        if clock.held_task:
            task_index = clock.held_task - 1
        else:
            task_index = sample_index(clock.key, _TASK_KEY_INDEX, len(arrays.rules))
        restore_initial_state(arrays, env_index, task_index)
        reset(view_episode(arrays, env_index))

    @kernel
    def advance_episode(
        arrays: BatchArrays, env_index: int, action: Any, summary: Any
    ) -> tuple[float, bool, bool]:
        """Apply a validated action and return (cost, terminated, truncated). The last step fills `summary`."""
        episode = view_episode(arrays, env_index)
        episode.clock.steps += 1
        cost, terminated = step(episode, action)
        truncated = not terminated and episode.clock.steps >= episode.clock.limit
        if terminated or truncated:
            episode.clock.running = False
            summarize(episode, summary)
        return cost, terminated, truncated

    return Engine(begin_episode, advance_episode)


@kernel
def are_in_range(actions: Array, low: Any, high: Any) -> bool:
    """Return whether every action is from `low` to `high`. NaN is not."""
    is_valid = True
    for env_index in range(len(actions)):
        is_valid &= (actions[env_index] >= low) & (actions[env_index] <= high)
    return is_valid


def get_specialized_item_count(problem: Problem, num_envs: int) -> int:
    """Return the number of coins or experts, if a loop compiled for that size repays its compilation; otherwise 0."""
    variants = problem.get_task_variants()
    if num_envs < 512 or len(variants) > 1:
        return 0
    item_count = len(variants[0].blueprint().items)
    return item_count if item_count <= 16 else 0


def allocate_envs(problem: Problem, num_envs: int) -> BatchArrays:
    """Allocate the records of `num_envs` envs of `problem`.

    Raises:
        TooLargeError: If the batch would hold more than `MAX_TOTAL_ITEMS` coins or experts.
    """
    blueprints = [variant.blueprint() for variant in problem.get_task_variants()]
    item_count = len(blueprints[0].items)
    if num_envs * item_count > MAX_TOTAL_ITEMS:
        raise TooLargeError(
            f"num_envs={num_envs:,} times {item_count:,} coins or experts exceeds the limit of {MAX_TOTAL_ITEMS:,}"
        )
    arrays = allocate_batch(blueprints, num_envs)
    arrays.clocks["limit"] = problem.get_step_limit()
    return arrays


def apply_reset_options(arrays: BatchArrays, problem: Problem, options: dict[str, Any] | None) -> BatchArrays:
    """Return `arrays` with the initial state that `reset(options=...)` requests. The envs stay shared."""
    start_problem = problem.with_reset_options(options) if options else problem
    if start_problem is problem:
        return arrays
    start_arrays = allocate_envs(start_problem, 1)
    return arrays._replace(
        initial_states=start_arrays.initial_states, initial_items=start_arrays.initial_items
    )


def allocate_observations(space: spaces.Space[Any], num_envs: int) -> Array:
    """Allocate a buffer with one row for each env. The row of a `Discrete` observation has length 1."""
    return np.zeros((num_envs, *(space.shape or (1,))), space.dtype)


def reshape_observations(space: spaces.Space[Any], buffer: Array) -> Array:
    """Return a view of a buffer from `allocate_observations` with shape `(num_envs, *space.shape)`."""
    return buffer if space.shape else buffer[:, 0]

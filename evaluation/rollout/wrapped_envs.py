"""Plays a list of episodes on a real env, through a copy of the user's wrappers.

The policy sees what the wrappers show, and acts through them. The base envs log the actions that reach them, and
an `EpisodeBatch` scores those by replaying the same episodes.
"""

import contextlib
import copy
import time
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from coinrace.agents.adapters.arrays import to_numpy
from coinrace.agents.adapters.checkpoint import StateCheckpoint
from coinrace.agents.runner import PolicyRunner
from coinrace.envs.checks import InputError
from coinrace.envs.interfaces.episode_queue import IDLE, EpisodeQueue
from coinrace.envs.interfaces.single import SingleEnv, make_single
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array
from coinrace.envs.wrapper_stack import get_base_envs, get_wrappers, has_base_class, iter_layers
from coinrace.evaluation.rollout.episode_batch import PROGRESS_INTERVAL, EpisodeBatch


def copy_layers(env: Any) -> dict[int, Any]:
    """Copy a wrapper stack, and return each layer's copy by the id of the original.

    Running statistics are frozen. What cannot be copied, such as an open file, is shared.
    """
    wrappers = get_wrappers(env)
    memo: dict[int, Any] = {id(wrapper): object.__new__(type(wrapper)) for wrapper in wrappers}
    for base_env in get_base_envs(env):
        copy.deepcopy(base_env, memo)
    layers = {id(layer): memo[id(layer)] for layer in iter_layers(env)}
    for wrapper in wrappers:
        attributes = vars(layers[id(wrapper)])
        for name, value in vars(wrapper).items():
            attributes[name] = _rebind(value, layers) if isinstance(value, FunctionType) else value
            with contextlib.suppress(TypeError, RuntimeError):  # a file, a lock, or a tensor with a gradient
                attributes[name] = copy.deepcopy(attributes[name], memo)
    for wrapper in wrappers:
        _freeze(layers[id(wrapper)])
    return layers


def _rebind(function: FunctionType, layers: dict[int, Any]) -> FunctionType:
    """Point a function's references to layers at their copies, as in `lambda observation: env.unwrapped.s`."""
    cells = [
        CellType(layers[id(cell.cell_contents)])
        if cell != CellType() and id(cell.cell_contents) in layers
        else cell
        for cell in function.__closure__ or ()
    ]
    namespace = function.__globals__
    replaced = {
        name: layers[id(namespace[name])]
        for name in function.__code__.co_names
        if id(namespace.get(name)) in layers
    }
    defaults = tuple(layers.get(id(default), default) for default in function.__defaults__ or ())
    rebound = FunctionType(
        function.__code__, namespace | replaced if replaced else namespace, None, defaults, tuple(cells)
    )
    rebound.__kwdefaults__ = function.__kwdefaults__
    rebound.__dict__ = function.__dict__
    return rebound


def _freeze(wrapper: Any) -> None:
    """Disable what belongs to the user's own episodes."""
    if hasattr(type(wrapper), "update_running_mean"):
        wrapper.update_running_mean = False
    if has_base_class(wrapper, "VecNormalize"):
        wrapper.training = False
    if has_base_class(
        wrapper, "DummyVecEnv"
    ):  # `make_vec_env` leaves seeds for the first reset, even if given none
        wrapper._reset_seeds()
    if has_base_class(wrapper, "TextEnv"):
        wrapper.unreadable = 0
    if "results_writer" in vars(wrapper):  # a Monitor's file
        wrapper.results_writer = None


def attach_base_env(
    base_env: Any, queue: EpisodeQueue, slot: int, seed: int, root_key: Array, problem: Problem
) -> None:
    """Make a copied base env play the episodes of `queue`, from the list of `root_key`, with `problem`'s step limit."""
    base_env.attach_queue(queue, slot, seed)
    clocks = getattr(base_env, "batch", base_env).arrays.clocks
    clocks["stream"] = root_key
    clocks["limit"] = problem.get_step_limit()
    clocks["held_task"] = 0


class EnvDriver:
    """Steps a single env, a Gymnasium vector env or an SB3 `VecEnv`, and resets it in the way that it expects."""

    def __init__(
        self,
        runner: PolicyRunner,
        problem: Problem,
        root_key: Array,
        make_scorer: Callable[[int], EpisodeBatch],
        keeps_actions: bool,
    ) -> None:
        self._layer_copies = {} if runner.env is None else copy_layers(runner.env)
        self.env: Any = make_single(problem) if runner.env is None else self._layer_copies[id(runner.env)]
        base_envs = get_base_envs(self.env)
        self.num_envs = sum(getattr(base_env, "num_envs", 1) for base_env in base_envs)
        self._runner = runner
        self._queue = EpisodeQueue(
            problem, self.num_envs, runner.policy.max_envs or self.num_envs, runner.series_length
        )
        self._action_logs: list[tuple[Array, Array]] | None = [] if keeps_actions else None
        self._scorer = make_scorer(self.num_envs)
        self._action_space = getattr(self.env, "single_action_space", self.env.action_space)
        for slot, base_env in enumerate(base_envs):
            attach_base_env(base_env, self._queue, slot, runner.seed, root_key, problem)

    def count_finished(self) -> int:
        """Score the logged actions, and return the index of the first episode that is not over."""
        queue = self._queue
        slots, episodes, actions = queue.drain(self._scorer.actions.dtype)
        self._scorer.score_actions(slots, episodes, actions, queue.episodes)
        if self._action_logs is not None:
            self._action_logs.append((episodes, actions))
        first_unfinished = int(queue.episodes[queue.episodes != IDLE].min(initial=queue.next_episode))
        return first_unfinished - first_unfinished % queue.series_length

    def get_actions(self) -> Array:
        """With `keeps_actions`, return the actions that reached the base envs, episode after episode."""
        episodes, actions = map(np.concatenate, zip(*self._action_logs or ()))
        return np.asarray(actions[np.argsort(episodes, stable=True)])

    def play(self, episodes: range, progress: Callable[[int], None]) -> None:
        """A policy that refers to a layer of the user's env refers to that layer's copy meanwhile."""
        source = self._runner.policy.source if self._layer_copies else None
        with StateCheckpoint(source, iter_layers(self._runner.env)).redirect_references(self._layer_copies):
            self._play_episodes(episodes, progress)

    def _play_episodes(self, episodes: range, progress: Callable[[int], None]) -> None:
        self._queue.fill(episodes)
        next_report = time.monotonic()
        play_some = self._play_episode if isinstance(self.env, gym.Env) else self._step_vector
        self._observations = self.env.reset() if has_base_class(self.env, "VecEnv") else self.env.reset()[0]
        self._previous_episodes = np.full(self.num_envs, IDLE)
        self._done = self._was_done = np.zeros(self.num_envs, bool)
        while self._queue.next_episode < episodes.stop or (self._queue.episodes != IDLE).any():
            play_some()
            if time.monotonic() > next_report:
                progress(self.count_finished())
                next_report = time.monotonic() + PROGRESS_INTERVAL

    def _play_episode(self) -> None:
        act, decode = self._runner.start_episode()
        decoder = self._runner.decoder
        first_episode = self._queue.episodes.item(0)
        if isinstance(self.env, SingleEnv):
            self.env.finish_queued_episode(act, decode, decoder.native_type)
        else:
            step, observation, high = self.env.step, self._observations, decoder.high
            index_type = int if decoder.native_type is int else None
            is_box = isinstance(self._action_space, gym.spaces.Box)
            numpy_int = np.int64
            terminated = truncated = False
            while not (terminated or truncated):
                action = act(observation)
                if type(action) is numpy_int:  # as from `argmax`
                    action = int(action)
                if type(action) is not index_type or not 0 <= action <= high:
                    action = self._reshape_action(decode(action)) if is_box else decode(action)
                observation, _, terminated, truncated, _ = step(action)
            self._follow_inner_resets(first_episode)
        self._observations = self.env.reset()[0]

    def _follow_inner_resets(self, first_episode: int) -> None:
        """Account for a wrapper that joins several episodes into one, as in RL²."""
        episode = self._queue.episodes.item(0)
        series_length = self._queue.series_length
        if episode == IDLE or episode // series_length != first_episode // series_length:
            if get_base_envs(self.env)[0].arrays.clocks["steps"].item():
                self._reject_joined_episodes()
        else:
            self._runner.skip_to_episode(episode)

    def _reject_joined_episodes(self) -> None:
        raise InputError(
            f"a wrapper plays more episodes between two resets than episodes_per_task={self._queue.series_length}, "
            "or a number that does not divide it: set it to the number that the wrapper joins"
        )

    def _reshape_action(self, action: Any) -> Any:
        space = self._action_space
        if isinstance(space, gym.spaces.Box) and np.size(action) == np.prod(space.shape):
            return np.reshape(to_numpy(action), space.shape)
        return action

    def _step_vector(self) -> None:
        episodes = self._queue.episodes.copy()
        starts = (episodes != self._previous_episodes) & (episodes != IDLE)
        series_length = self._queue.series_length
        has_left_series = episodes // series_length != self._previous_episodes // series_length
        if (has_left_series & (self._previous_episodes != IDLE) & ~self._done & ~self._was_done).any():
            self._reject_joined_episodes()
        self._was_done = self._done  # the next episode begins with `done`, or in the step after it
        # An env that is done resets in place of its next step.
        running = starts | ((episodes != IDLE) & ~self._done)
        self._previous_episodes = episodes
        is_text = isinstance(self._action_space, gym.spaces.Text)
        observations = np.array(self._observations, object) if is_text else self._observations
        chosen = self._runner.act(observations, starts, running) if running.any() else []
        if isinstance(self._action_space, gym.spaces.Discrete):
            actions = np.full(self.num_envs, self._action_space.start)
            actions[running] = chosen
        else:
            # A valid reply keeps an idle text env from counting as unreadable.
            filler = "Action: 0" if is_text else np.zeros(self._action_space.shape or ())
            reshaped = map(self._reshape_action, chosen)
            actions = np.array(
                [next(reshaped) if is_running else filler for is_running in running],
                object if is_text else None,
            )
        if has_base_class(self.env, "VecEnv"):
            self._observations, _, self._done, _ = self.env.step(actions)
            return
        self._observations, _, terminated, truncated, _ = self.env.step(actions)
        self._done = np.asarray(terminated | truncated)
        if self._done.any() and AutoresetMode(self.env.metadata["autoreset_mode"]) is AutoresetMode.DISABLED:
            self._observations = self.env.reset(options={"reset_mask": self._done})[0]

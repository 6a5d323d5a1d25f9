"""Plays chosen episodes of a `TextEnv`, one reply at a time, and scores them."""

from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import spaces

from coinrace.envs.interfaces.episode_queue import EpisodeQueue
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array
from coinrace.envs.wrapper_stack import get_wrappers, has_base_class
from coinrace.evaluation.rollout.episode_batch import EpisodeBatch, get_judges
from coinrace.evaluation.rollout.wrapped_envs import attach_base_env, copy_layers


class Exchange(NamedTuple):
    """One step of a text episode. The field names are keys of a transcript.

    Attributes:
        episode: The episode's index.
        step: The step's index in the episode.
        observation: The text that the policy was sent.
        reply: The text that it returned.
        action: The action that was taken, or None if the parser raised an exception.
        unreadable: Whether `action` is a random substitute for the reply.
        gap: The gap of `action`, or None if it is unknown.
    """

    episode: int
    step: int
    observation: str
    reply: str
    action: float | None = None
    unreadable: bool = False
    gap: float | None = None


def get_text_layers(env: Any) -> list[Any]:
    """Return each `TextEnv` in a stack of wrappers."""
    return [wrapper for wrapper in get_wrappers(env) if has_base_class(wrapper, "TextEnv")]


def is_text_env(env: Any) -> bool:
    """Return whether `env` is one `TextEnv`, inside any wrappers that keep observations and actions as text."""
    return (
        isinstance(env, gym.Env)
        and isinstance(env.observation_space, spaces.Text)
        and isinstance(env.action_space, spaces.Text)
        and bool(get_text_layers(env))
    )


class EpisodePlayer:
    """Steps a copy of `env`. An episode depends only on its index, `seed` and `root_key`, not on the player.

    Args:
        env: A text environment.
        problem: Its problem.
        seed: Seeds the random substitutes for unreadable replies.
        root_key: The root key of the list of episodes.
        scorer: The batch whose log receives each episode's record.
        slot: The index of this player's env in `scorer`. Other players may use the other envs.

    Attributes:
        layer_copies: The copy of each layer of `env`, by the id of the original.
        observation: The text that awaits a reply.
        info: The `info` that came with `observation`.
        scored_actions: The actions of this episode that have been scored, in blocks.
    """

    def __init__(
        self, env: Any, problem: Problem, seed: int, root_key: Array, scorer: EpisodeBatch, slot: int = 0
    ) -> None:
        self.layer_copies = copy_layers(env)
        self.env = self.layer_copies[id(env)]
        self._scorer = scorer
        self._slot = slot
        self._has_gap = get_judges(problem) is not None
        self._queue = EpisodeQueue(problem, 1, 1)
        attach_base_env(self.env.unwrapped, self._queue, 0, seed, root_key, problem)

    def start_episode(self, episode: int) -> None:
        """Reset the environment to the episode with this index."""
        self.episode = episode
        self.step_count = 0
        self.unreadable_count = 0
        self.is_over = False
        self.scored_actions: list[Array] = []
        self._queue.fill(range(episode, episode + 1))
        self.observation, self.info = self.env.reset()

    def restart_episode(self) -> None:
        """Discard the steps so far, none of which may have been scored, and start the same episode again."""
        self._queue.fill(range(0))
        self._queue.drain(self._scorer.actions.dtype)
        self.start_episode(self.episode)

    def apply_reply(self, reply: str, computes_gap: bool = True) -> Exchange:
        """Take one step. Without `computes_gap`, scoring waits for the episode's end, which is faster."""
        exchange = Exchange(self.episode, self.step_count, self.observation, reply)
        self.observation, _, terminated, truncated, self.info = self.env.step(reply)
        is_unreadable = bool(self.info.get("unreadable"))
        self.step_count += 1
        self.unreadable_count += is_unreadable
        gap = None
        if computes_gap and self._has_gap:
            self._score_logged_actions()
            gap = float(self._scorer.state.gaps[0, self._slot])
        if terminated or truncated:
            self.finish_episode()
        return exchange._replace(action=self.info.get("action"), unreadable=is_unreadable, gap=gap)

    def finish_episode(self) -> None:
        """Complete the episode's record. If the base environment has not ended it, it counts as truncated."""
        self.is_over = True
        self._queue.fill(range(0))
        self._score_logged_actions()

    def _score_logged_actions(self) -> None:
        slots, episodes, actions = self._queue.drain(self._scorer.actions.dtype)
        current_episodes = (
            self._scorer.state.envs.clocks["episode"] - 1
        )  # the other players' stay as they are
        current_episodes[self._slot] = self._queue.episodes[0]
        self._scorer.score_actions(slots + self._slot, episodes, actions, current_episodes)
        self.scored_actions.append(actions)

"""`PolicyRunner`: the one owner of a policy's construction, seeding, reset, batch size and action decoding."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from coinrace.agents.adapters.dispatch import adapt_policy
from coinrace.agents.adapters.loading import get_policy_name, load_policy_source
from coinrace.agents.adapters.seeding import seed_global_generators
from coinrace.agents.decoding import ActionDecoder, OutputTypeChangedError
from coinrace.agents.learned.blas_threads import limit_blas_threads
from coinrace.agents.policy import Actor, PolicyContext, resolve_output_type
from coinrace.agents.rule import RuleAgent, RulePolicy
from coinrace.envs.checks import InputError, check_bool
from coinrace.envs.problem import Problem
from coinrace.envs.race.base import RaceProblem
from coinrace.envs.randomness import Purpose, derive_key, make_root_keys, uniform
from coinrace.envs.records import Array
from coinrace.envs.wrapper_stack import get_normalizers, is_fitted

_DRAWS_PER_BLOCK = 256


class PolicyRunner:
    """Runs anything that users call a policy on `problem`, or on the wrapper stack `env` around it.

    A caller passes its loop to `run`. The loop calls `reset`, and then `act` for batches, or `start_episode` and
    `decode` for one episode at a time.
    """

    def __init__(
        self,
        source: Any,
        problem: Problem,
        seed: int = 0,
        *,
        env: Any = None,
        deterministic: bool | None = None,
        output_type: str | None = None,
        series_length: int = 1,
    ) -> None:
        self.name = get_policy_name(source)
        self.problem = problem
        self.seed = seed
        self.env = env
        self.series_length = (
            series_length  # the number of consecutive episodes through which the state persists
        )
        self._root_key = make_root_keys(seed, Purpose.AGENT)
        with seed_global_generators(seed, gradients=True):
            source = load_policy_source(source, problem)
            if deterministic is None:
                is_greedy = bool(getattr(source, "deterministic", True))
            else:
                is_greedy = check_bool("deterministic", deterministic)
            context = make_policy_context(problem, is_greedy, seed, env)
            self._is_learned = hasattr(source, "card")
            # Our own agents were made for single episodes, so they are told of each start in a series too.
            self._is_built_in = isinstance(source, RuleAgent) or self._is_learned
            self._check_wrappers(source, context)
            self.policy = adapt_policy(source, context)
        for normalizer in get_normalizers(env):
            # Statistics that have seen nothing scale nothing, which suits only an untrained model.
            if not is_fitted(normalizer) and getattr(self.policy.source, "num_timesteps", None) != 0:
                raise InputError(
                    f"this {type(normalizer).__name__} has seen no observations, and its statistics are frozen during "
                    "an evaluation. Pass the env that the policy was trained on, or give this one that env's `obs_rms`"
                )
        output_type = resolve_output_type(self.policy, context, output_type)
        samples = not is_greedy or (deterministic is None and output_type == "probabilities")
        self.decoder = ActionDecoder(context.action_space, context.is_race, output_type, samples)

    def _check_wrappers(self, source: Any, context: PolicyContext) -> None:
        if isinstance(context.action_space, spaces.Text) and isinstance(
            getattr(source, "action_space", None), spaces.Box | spaces.Discrete
        ):
            raise InputError(f"{self.name} reads numbers, not text: evaluate it on the TextEnv's `env`")
        if self._is_built_in and context.observation_space != self.problem.observation_space():
            raise InputError(
                f"{self.name} reads the environment's own observations, and the wrappers change them"
            )

    @property
    def rule_agent(self) -> RuleAgent | None:
        """The agent, if the policy is a `Rule` that can be compiled into one loop with the environment."""
        is_compilable = isinstance(self.policy, RulePolicy) and self.env is None
        agent = self.policy.source
        return agent if is_compilable and agent.action_space == self.problem.action_space() else None

    def choose_batch_size(self, episodes: int, requested: int | None = None) -> int:
        observation_size = int(np.prod(self.problem.observation_space().shape or 1))
        default = max(1, min(2048 if observation_size <= 16 else 1024, 2**20 // observation_size))
        return min(requested or default, self.policy.max_envs or episodes, episodes // self.series_length)

    def run[T](self, play: Callable[[], T], allow_ambiguous: bool = False) -> T:
        """Call `play` with the global generators seeded, and verify the policy afterwards.

        `play` is called again if the policy's picks turn out to be stakes, so it must start from the beginning.
        `allow_ambiguous` is for a caller that itself verifies how the outputs were decoded.
        """
        limit_threads = limit_blas_threads if self._is_learned else contextlib.nullcontext
        for is_last_attempt in (False, True):
            try:
                with seed_global_generators(self.seed), limit_threads():
                    result = play()
                    self.policy.verify()
                break
            except OutputTypeChangedError:
                if is_last_attempt:
                    raise
        if not allow_ambiguous:
            self.decoder.check_unambiguous()
        return result

    def reset(self, num_envs: int, first_episode: int = 0, seed: int | None = None) -> None:
        """Prepare for a list of episodes. `seed` replaces the runner's seed in the policy's own `reset`."""
        self.policy.reset(num_envs, self.seed if seed is None else seed)
        self._next_episode = first_episode
        self._episodes = np.full(num_envs, -1)
        self._episode_keys = np.zeros(num_envs, np.int64)
        self._start_ticks = np.zeros(num_envs, np.int64)
        self._tick = 0
        if isinstance(self.policy, RulePolicy):
            self.policy.episodes = self._episodes
            self.policy.series_length = self.series_length if self.policy.source.rule.end_episodes else 1

    def _assign_episodes(self, starts: Array) -> Array:
        """Give each env that starts its episode's index. Return the mask of those that start a series."""
        self._episodes[starts] += 1
        series_starts: Array = starts & (self._episodes % self.series_length == 0)
        stop = self._next_episode + self.series_length * int(np.count_nonzero(series_starts))
        self._episodes[series_starts] = np.arange(self._next_episode, stop, self.series_length)
        self._next_episode = stop
        return series_starts

    def act(self, observations: Any, starts: Array, running: Array) -> Any:
        """Return an action for each env that is `running`. `starts` marks the first observation of an episode."""
        self._tick += 1
        if starts.any():
            series_starts = self._assign_episodes(starts)
            self._episode_keys[starts] = derive_key(self._root_key, self._episodes[starts])  # type: ignore[arg-type]
            self._start_ticks[starts] = self._tick
            starts = starts if self._is_built_in else series_starts

        def sample_uniform() -> Any:
            """Each step of each episode has its own random number, so no action depends on the batch."""
            return uniform(self._episode_keys[running], self._tick - self._start_ticks[running])  # type: ignore[arg-type]

        outputs = self.policy.act(observations, starts, running)
        return self.decoder.decode(outputs, int(np.count_nonzero(running)), sample_uniform)

    def end_episodes(self, final_observations: Array, mask: Array) -> None:
        """Show a built-in rule whose memory spans a series the last observation of the episodes in `mask`."""
        if isinstance(self.policy, RulePolicy) and (end_episodes := self.policy.source.rule.end_episodes):
            end_episodes(self.policy.memories, final_observations, mask)

    def compute_stakes(self, observations: Array, is_first_round: bool) -> Array:
        """Return the policy's stake in each of many races that run in step, without sampling a horse."""
        count = len(observations)
        outputs = self.policy.act(observations, np.full(count, is_first_round), np.ones(count, bool))
        return self.decoder.decode_stakes(outputs, count)

    def start_episode(self) -> tuple[Actor, Callable[[Any], Any]]:
        """After `reset(1)`, return the next episode's actor, and the function that decodes each of its outputs."""
        episode = self._episodes.item(0) + 1
        is_series_start = episode % self.series_length == 0
        if is_series_start:
            episode = self._next_episode
            self._next_episode += self.series_length
        self._episodes[0] = episode
        if is_series_start or self._is_built_in:
            self._actor = self.policy.start_episode()
        sample_uniform = self._iter_uniform(episode).__next__
        decode_one = self.decoder.decode_one
        return self._actor, lambda output: decode_one(output, sample_uniform)

    def skip_to_episode(self, episode: int) -> None:
        """Record that the current actor has played on into a later episode of its series."""
        self._episodes[0] = episode

    def _iter_uniform(self, episode: int) -> Iterator[float]:
        """Yield the same random numbers as `act` uses for this episode."""
        key: Any = derive_key(self._root_key, np.array([episode]))  # type: ignore[arg-type]
        for first_step in itertools.count(0, _DRAWS_PER_BLOCK):
            steps: Any = np.arange(first_step, first_step + _DRAWS_PER_BLOCK)
            yield from np.asarray(uniform(key, steps)).tolist()


def make_policy_context(
    problem: Problem, deterministic: bool = True, seed: int = 0, env: Any = None
) -> PolicyContext:
    observation_space, action_space = problem.observation_space(), problem.action_space()
    portable_length = None
    if env is not None:
        observation_space = getattr(env, "single_observation_space", env.observation_space)
        action_space = getattr(env, "single_action_space", env.action_space)
    if isinstance(problem, RaceProblem) and problem.has_presence_flags and observation_space.shape:
        portable_length = observation_space.shape[0] - problem.experts
    is_race = isinstance(problem, RaceProblem) and action_space == problem.action_space()
    params = problem.get_public_params()
    return PolicyContext(
        observation_space, action_space, params, deterministic, seed, env, is_race, portable_length
    )

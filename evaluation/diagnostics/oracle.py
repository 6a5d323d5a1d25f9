"""Follows a batch of episodes that another policy plays, and computes optimal actions, gaps and beliefs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from coinrace.agents.registry import make_agent
from coinrace.agents.rule import RuleAgent, RuleKernels, build_act_kernel
from coinrace.envs.actions import ActionValidator
from coinrace.envs.checks import InputError
from coinrace.envs.compiling import compile_loop
from coinrace.envs.engine import are_in_range, get_specialized_item_count
from coinrace.envs.interfaces.threads import partition_batch, run_partitions
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array, BatchArrays, allocate_batch, restore_initial_state, view_episode
from coinrace.evaluation.rollout.episode_batch import get_judges
from coinrace.evaluation.rollout.task_solutions import allocate_judges, get_bayes_judge, solve_tasks

MAX_LISTED_ACTIONS = 256
STAKE_GRID_SIZE = 21
_GAP_WORK = 8  # a gap takes about as long as a step that writes this many values


def list_actions(problem: Problem) -> Array:
    """Return the actions whose gaps are listed: all, or an even grid over a `Box`, or none if there are too many."""
    space = problem.action_space()
    if isinstance(space, spaces.Discrete):
        return np.arange(space.n if space.n <= MAX_LISTED_ACTIONS else 0)
    validator = ActionValidator(space)
    is_bounded = np.isfinite([validator.low, validator.high]).all()
    return np.linspace(validator.low, validator.high, STAKE_GRID_SIZE) if is_bounded else np.zeros(0)


@functools.cache
def _build_gap_loop(compute_gap: Callable[..., float], item_count: int) -> Callable[..., int]:
    """Unless `item_count` is 0, the loop is specialized to that size, as the step of a `Batch` is."""

    def compute_gaps(
        judges: BatchArrays,
        envs: BatchArrays,
        actions: Array,
        low: Any,
        high: Any,
        gaps: Array,
        start: int,
        stop: int,
    ) -> int:
        """Fill `gaps` from `start` to `stop`, unless an action in the whole batch is out of range: then return -1."""
        if not are_in_range(actions, low, high) or (item_count and envs.items.shape[1] != item_count):
            return -1
        for env_index in range(start, stop):
            clock = envs.clocks[env_index]
            if clock.running:
                if clock.steps == 0:
                    restore_initial_state(judges, env_index, clock.task if len(judges.rules) > 1 else 0)
                judge = view_episode(judges, env_index)
                gaps[env_index] = compute_gap(judge, view_episode(envs, env_index), actions[env_index])
        return 0

    return compute_gaps


@functools.cache
def _build_action_gaps_loop(compute_gap: Callable[..., float], item_count: int) -> Callable[..., None]:
    def compute_action_gaps(
        judges: BatchArrays, copies: BatchArrays, envs: BatchArrays, actions: Array, gaps: Array
    ) -> None:
        """A judge may update its state, so each action is tried on a copy."""
        if item_count and envs.items.shape[1] != item_count:
            return
        for env_index in range(len(gaps)):
            clock = envs.clocks[env_index]
            task_index = clock.task if len(judges.rules) > 1 else 0
            for action_index in range(len(actions) if clock.running else 0):
                if clock.steps == 0:
                    restore_initial_state(copies, env_index, task_index)
                else:
                    copies.clocks[env_index].task = task_index
                    copies.states[env_index] = judges.states[env_index]
                    for item_index in range(judges.items.shape[1]):
                        copies.items[env_index, item_index] = judges.items[env_index, item_index]
                judge = view_episode(copies, env_index)
                gaps[env_index, action_index] = compute_gap(
                    judge, view_episode(envs, env_index), actions[action_index]
                )

    return compute_action_gaps


@functools.cache
def _build_action_loop(kernels: RuleKernels) -> Callable[..., None]:
    act = build_act_kernel(kernels)

    def compute_actions(
        memories: BatchArrays,
        agent_indices: Array,
        series_length: int,
        clocks: Array,
        observations: Array,
        mask: Array,
        actions: Array,
    ) -> None:
        for env_index in range(len(actions)):
            clock = clocks[env_index]
            agent_index = agent_indices[clock.task]
            if mask[env_index] and agent_index >= 0:
                if clock.steps == 0:
                    if (clock.episode - 1) % series_length == 0:
                        restore_initial_state(memories, env_index, agent_index)
                    memories.clocks[env_index].steps = -1
                actions[env_index] = act(memories, env_index, observations[env_index])

    return compute_actions


class _LazyLoop:
    """Compiles a loop for the arguments of its first call. It can be pickled, though machine code cannot."""

    def __init__(self, build_loop: Callable[..., Callable[..., Any]], *build_arguments: Any) -> None:
        self._build_loop = build_loop
        self._build_arguments = build_arguments
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        self._compiled = self._compiled or compile_loop(
            self._build_loop(*self._build_arguments), *arguments, nogil=True
        )
        return self._compiled(*arguments)

    def __reduce__(self) -> Any:
        return _LazyLoop, (self._build_loop, *self._build_arguments)


class GapMeter:
    """Computes the gaps of the actions that are taken. With hidden tasks, they are to an oracle who knows the task."""

    def __init__(self, problem: Problem, num_envs: int) -> None:
        judges = get_judges(problem)
        if judges is None:
            raise InputError(
                f"there is no gap to show: {max(solution.note for solution in solve_tasks(problem))}"
            )
        self.is_exact = all(judge.is_exact_per_step for judge in judges)
        self._judge = judges[0]
        self._judges = allocate_judges(problem, num_envs)
        self._validator = ActionValidator(problem.action_space())
        self._partitions = partition_batch(num_envs, _GAP_WORK)
        self._item_count = get_specialized_item_count(problem, num_envs)
        self._gap_loop = _LazyLoop(_build_gap_loop, self._judge.gap, self._item_count)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_judge": self._judge._replace(blueprint=None)}  # type: ignore[arg-type]

    def compute_gaps(self, envs: BatchArrays, actions: Any) -> Array:
        """Return the gaps of the actions that are about to be taken. Call it once before each step.

        Raises:
            InputError: If the env would refuse `actions`. The judges are then unchanged.
        """
        return self._run_gap_loop(self._gap_loop, self._judges, envs, actions)

    def _run_gap_loop(self, loop: _LazyLoop, judges: BatchArrays, envs: BatchArrays, actions: Any) -> Array:
        validator = self._validator
        gaps = np.zeros(len(envs.clocks))
        actions = validator.convert_batch(actions, len(gaps))
        arguments = (judges, envs, actions, validator.low, validator.high, gaps)
        if len(self._partitions) == 1:
            status = loop(*arguments, 0, len(gaps))
        else:
            status = run_partitions(functools.partial(loop, *arguments), self._partitions)
        if status < 0:  # an action is out of range: clip it or raise
            return self._run_gap_loop(loop, judges, envs, validator.validate_batch(actions, len(gaps)))
        return gaps


class _AgentGroup:
    """Runs the agents that have one rule, each in the envs whose task it belongs to."""

    def __init__(
        self, agents: list[Any], kernels: RuleKernels, num_envs: int, series_length: int = 1
    ) -> None:
        members = list({id(agent): agent for agent in agents if agent.kernels == kernels}.values())
        self.memories = allocate_batch([agent.rule.memory for agent in members], num_envs)
        self._agent_indices = np.array([members.index(agent) if agent in members else -1 for agent in agents])
        self._series_length = series_length
        self._loop = _LazyLoop(_build_action_loop, kernels)

    def write_actions(self, envs: BatchArrays, observations: Array, mask: Array, actions: Array) -> None:
        self._loop(
            self.memories, self._agent_indices, self._series_length, envs.clocks, observations, mask, actions
        )


class Oracle(GapMeter):
    """Adds the optimal actions, the gap of every action, and the belief. With hidden tasks, also the Bayes policy's."""

    def __init__(self, problem: Problem, num_envs: int, series_length: int = 1) -> None:
        super().__init__(problem, num_envs)
        self._observation_dtype = problem.observation_space().dtype
        self._optimal_actions = np.zeros(num_envs, self._validator.dtype)
        agents: list[Any] = [make_agent("optimal", variant) for variant in problem.get_task_variants()]
        if not all(isinstance(agent, RuleAgent) for agent in agents):
            raise InputError("the optimal agent of this environment must be a Rule")
        all_kernels = dict.fromkeys(agent.kernels for agent in agents)
        self._groups = [_AgentGroup(agents, kernels, num_envs) for kernels in all_kernels]

        self._listed_actions = list_actions(problem)
        self.has_action_gaps = bool(len(self._listed_actions))
        self._judge_copies = allocate_judges(problem, num_envs)
        self._action_gaps_loop = _LazyLoop(_build_action_gaps_loop, self._judge.gap, self._item_count)

        self.bayes_judge = get_bayes_judge(problem, series_length)
        belief_judge = (
            self.bayes_judge if problem.tasks else self._judge
        )  # an oracle's belief would reveal the task
        self._compute_belief = belief_judge.compute_belief if belief_judge and self.has_action_gaps else None
        if self.bayes_judge:
            agent: Any = make_agent("optimal", problem)
            self._bayes_group = _AgentGroup([agent] * len(agents), agent.kernels, num_envs, series_length)
            self._end_episodes = agent.rule.end_episodes if series_length > 1 else None
            self._bayes_actions = self._optimal_actions.copy()
            self._bayes_judges = allocate_batch([self.bayes_judge.blueprint], num_envs)
            self._bayes_copies = self._bayes_judges.copy_envs()
            self._bayes_gap_loop = _LazyLoop(_build_gap_loop, self.bayes_judge.gap, 0)
            self._bayes_action_gaps_loop = _LazyLoop(_build_action_gaps_loop, self.bayes_judge.gap, 0)

    def compute_optimal_actions(self, envs: BatchArrays, observations: Any, mask: Array) -> Array:
        """Call it once with each observation. Envs outside `mask` keep their previous action."""
        rows = np.ascontiguousarray(observations, self._observation_dtype).reshape(len(mask), -1)
        for group in self._groups:
            group.write_actions(envs, rows, mask, self._optimal_actions)
        return self._optimal_actions.copy()

    def compute_bayes_actions(self, envs: BatchArrays, observations: Any, mask: Array) -> Array:
        """`compute_optimal_actions` for the Bayes-optimal policy, which does not know the task."""
        rows = np.ascontiguousarray(observations, self._observation_dtype).reshape(len(mask), -1)
        self._bayes_group.write_actions(envs, rows, mask, self._bayes_actions)
        return self._bayes_actions.copy()

    def end_episodes(self, final_observations: Array, mask: Array) -> None:
        """In a series, show the Bayes-optimal agent the last observation of the episodes in `mask`."""
        if self.bayes_judge and self._end_episodes:
            self._end_episodes(self._bayes_group.memories, final_observations, mask)

    def compute_bayes_gaps(self, envs: BatchArrays, actions: Any) -> Array:
        """`compute_gaps` against the Bayes-optimal policy."""
        return self._run_gap_loop(self._bayes_gap_loop, self._bayes_judges, envs, actions)

    def compute_action_gaps(self, envs: BatchArrays, judges: BatchArrays | None = None) -> Array:
        """Return the gap of each of `list_actions` in each env; 0 where the episode is over.

        A caller that does not call `compute_gaps` before each step passes the `judges` that it updates instead.
        """
        gaps = np.zeros((len(envs.clocks), len(self._listed_actions)), np.float32)
        self._action_gaps_loop(judges or self._judges, self._judge_copies, envs, self._listed_actions, gaps)
        return gaps

    def compute_beliefs(self, envs: BatchArrays) -> Array | None:
        """Return each env's belief, or None if the problem defines none. Call `compute_action_gaps` first."""
        if self._compute_belief is None:
            return None
        judges = self._judge_copies  # they have taken in the current observation
        if self.bayes_judge:
            judges = self._bayes_copies
            unused_gaps = np.zeros((len(envs.clocks), 1), np.float32)
            self._bayes_action_gaps_loop(
                self._bayes_judges, judges, envs, self._listed_actions[:1], unused_gaps
            )
        beliefs = np.array(self._compute_belief(envs, judges), float)
        beliefs[np.flatnonzero(~envs.clocks["running"])] = 0.0
        return beliefs

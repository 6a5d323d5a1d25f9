"""`evaluate`: how far is this policy from optimal?"""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from coinrace.agents.adapters.independence import StateLeakError
from coinrace.agents.registry import get_optimal_name, make_agent, split_options
from coinrace.agents.rule import RuleAgent
from coinrace.agents.runner import PolicyRunner
from coinrace.envs.checks import InputError, check_int
from coinrace.envs.engine import MAX_ENVS
from coinrace.envs.hints import MISSING_RETURN_HINT, add_old_api_note
from coinrace.envs.identify import identify, identify_base_env
from coinrace.envs.problem import Problem
from coinrace.envs.race.base import RaceProblem
from coinrace.envs.randomness import check_seed
from coinrace.envs.records import Array
from coinrace.envs.wrapper_stack import changes_only_rewards, get_wrappers, is_passive
from coinrace.evaluation.datasets.recorder import SizeLimit, StepRecorder, build_dataset
from coinrace.evaluation.diagnostics.loss_map import LossMap
from coinrace.evaluation.results import Result
from coinrace.evaluation.rollout.episode_batch import EpisodeLog, get_judges
from coinrace.evaluation.rollout.loop import Rollout
from coinrace.evaluation.rollout.task_solutions import ORACLE_NOTE, get_bayes_judge, solve_bayes, solve_tasks
from coinrace.evaluation.statistics.estimates import Estimate, Proportion, estimate_gap, estimate_mean
from coinrace.evaluation.text.player import get_text_layers
from coinrace.evaluation.text.runs import DEFAULT_TEXT_EPISODES, add_text_fields, make_text_options

DEFAULT_EPISODES = 10_000
MAX_EPISODES = 10**7
STALL_STEPS = 100_000  # the scale of the step limit and of the step budget for a policy that stalls


def evaluate(
    policy: Any,
    env: Any,
    episodes: int | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    episodes_per_task: int = 1,
    output_type: str | None = None,
    deterministic: bool | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    progress: Callable[[int], None] | None = None,
    map_losses: bool = False,
    record: bool = False,
    concurrency: int = 1,
    transcript: str | os.PathLike[str] | None = None,
) -> Result:
    """Play a fixed list of episodes, and estimate the policy's cost and its gap to the optimum.

    Args:
        policy: A `BatchedPolicy`, agent, function, class, model, module or table, or the name of an agent or file.
        env: An environment id, or an environment with any wrappers. It is not modified.
        episodes: The number of episodes. By default 10,000, or fewer if the policy stalls; 100 with a `TextEnv`.
        seed: Selects the episodes. The same seed gives every policy the same coins or races.
        env_kwargs: Parameters of the environment.
        episodes_per_task: The length of a series of episodes, through which the task and the policy's state persist.
            `episodes` must be a multiple of it.
        output_type: What the policy returns: `"action"`, `"logits"` or `"probabilities"`; in a race also `"stake"` or
            `"pick"`. By default it is inferred where that is unambiguous.
        deterministic: Whether to take the action with the highest score, rather than sample one. By default only
            declared probabilities, and policies that were saved as stochastic, are sampled.
        batch_size: The maximum number of concurrent episodes.
        threads: The number of threads for a built-in agent. By default, one for each core.
        progress: Called periodically with the number of finished episodes.
        map_losses: Whether to fill `result.losses`, which says in which states the gap arises. This is slower.
        record: Whether to keep each step in `result.trace`. This is slower, and limited to 4 GB.
        concurrency: With a `TextEnv`, the maximum number of calls of the policy in flight.
        transcript: With a `TextEnv`, a JSON Lines file to which each exchange is appended. The exchanges that it
            already holds are replayed without a call.

    Returns:
        The cost and the gap, with 95% intervals.

    Raises:
        InputError: If an argument is invalid, the policy does not fit the environment, its outputs are ambiguous, or
            it keeps state between episodes. Any other exception, Ctrl-C included, has the finished episodes in its
            attribute `result`.
    """
    if policy is None:
        raise InputError(f"policy is None. {MISSING_RETURN_HINT}")
    env_id, problem = identify_base_env(env, env_kwargs)
    series_length = check_series_length(episodes_per_task, episodes)
    if episodes is None and get_text_layers(env):
        episodes = max(2, DEFAULT_TEXT_EPISODES // series_length) * series_length
    default_count = max(2, DEFAULT_EPISODES // series_length) * series_length
    episode_count = check_int(
        "episodes", default_count if episodes is None else episodes, 2 * series_length, MAX_EPISODES
    )
    wrapper_stack = _get_active_wrapper_stack(env, problem)
    if wrapper_stack is not None and batch_size:
        raise InputError(
            "batch_size needs an environment without wrappers: it is the vector env's number of envs"
        )
    runner = PolicyRunner(
        policy,
        problem,
        check_seed(seed),
        env=wrapper_stack,
        deterministic=deterministic,
        output_type=output_type,
        series_length=series_length,
    )
    recorder = (
        StepRecorder(problem, range(episode_count), SizeLimit(problem, episode_count)) if record else None
    )
    loss_map = LossMap(problem) if map_losses and get_judges(problem) else None
    observers = [observer for observer in (recorder, loss_map) if observer]
    rollout = Rollout(
        runner,
        episode_count,
        problem=problem if episodes or runner.rule_agent else _apply_stall_limit(problem),
        num_envs=None if batch_size is None else check_int("batch_size", batch_size, 1, MAX_ENVS),
        threads=None if threads is None else check_int("threads", threads, 1, 1024),
        observer=observers.pop(0) if observers and wrapper_stack is None else None,
        progress=progress,
        keeps_actions=bool(observers),
        text_options=make_text_options(policy, runner, env_id, concurrency, transcript, threads),
    )
    try:
        log = rollout.play() if episodes else _play_unless_stalled(rollout)
    except BaseException as error:
        add_old_api_note(error)
        _attach_partial_result(error, rollout, env_id)
        raise
    if rollout.driver:  # behind wrappers, the observers see a replay
        while observers:
            rollout.replay_actions(rollout.driver.get_actions(), observers.pop())
    trace = None
    if recorder:
        metadata = {
            "env": env_id,
            "agent": runner.name,
            "seed": runner.seed,
            "episodes_per_task": series_length,
        }
        trace = build_dataset([recorder], log.records, **metadata)
        if observers:  # a rollout has only one observer
            rollout.replay_actions(trace.actions.ravel(), observers.pop())
    result = summarize_rollout(rollout, env_id)
    notes = [result.note]
    if len(log.records) < episode_count:
        notes.append(
            f"the policy stalls: {len(log.records)} episodes of up to {rollout.problem.get_step_limit():,} steps "
            "were played; set episodes for more"
        )
    if hasattr(source := runner.policy.source, "describe_training_mismatch"):
        notes += [source.describe_training_mismatch(problem), source.card.get("note", "")]
    losses = loss_map.to_json(result.episodes) if loss_map else None
    return dataclasses.replace(result, note="; ".join(filter(None, notes)), losses=losses, trace=trace)


def check_series_length(episodes_per_task: Any, episodes: Any) -> int:
    series_length = check_int("episodes_per_task", episodes_per_task, 1, 10_000)
    if episodes is not None and check_int("episodes", episodes, 1, MAX_EPISODES) % series_length:
        raise InputError(f"episodes={episodes} must be a multiple of episodes_per_task={series_length}")
    return series_length


def optimal_cost(env: Any, history: Any = None, **env_kwargs: Any) -> float | None:
    """Compute the exact expected cost of the optimal policy.

    Args:
        env: An environment or its id.
        history: In a coin search, the (heads, tails) of each coin to start from.
        **env_kwargs: Parameters of the environment.

    Returns:
        The cost, or None where only an estimate exists. With tasks, it is that of an oracle who knows the task.

    Raises:
        InputError: If a parameter is invalid, or a wrapper changes observations or actions.
    """
    params = env_kwargs if history is None else {**env_kwargs, "history": history}
    costs = [solution.cost for solution in solve_tasks(identify(env, params, uses_rewards=False)[1])]
    return None if None in costs else float(np.mean(np.array(costs)))


def _get_active_wrapper_stack(env: Any, problem: Problem) -> Any:
    """Return `env` if its wrappers change what a policy sees or does. Otherwise the bare problem is played, faster."""
    if all(is_passive(wrapper) or changes_only_rewards(wrapper) for wrapper in get_wrappers(env)):
        return None
    if problem != identify_base_env(env)[1]:
        raise InputError("env_kwargs cannot change a wrapped environment: give them to gym.make")
    return env


def _apply_stall_limit(problem: Problem) -> Problem:
    """Where the user has set no step limit, a policy in Python gets one that it can reach in seconds."""
    if problem.max_steps or problem.has_fixed_length or problem.get_step_limit() <= STALL_STEPS:
        return problem
    limit = max(STALL_STEPS, int(50 * (optimal_cost(problem) or 0)))
    return problem.create(**problem.get_kwargs() | {"max_steps": min(limit, problem.get_step_limit())})


def _play_unless_stalled(rollout: Rollout) -> EpisodeLog:
    """Stop after 10 episodes, or after 500, if too many steps have gone into truncated episodes."""
    series_length = rollout.runner.series_length
    step_budget = STALL_STEPS * (1000 if rollout.compiled_agent else 2)
    if (
        rollout.problem.has_fixed_length
        or rollout.problem.get_step_limit() * DEFAULT_EPISODES <= 50 * step_budget
    ):
        return rollout.play()
    checkpoints = tuple(
        count * series_length for count in (10, 500) if count * series_length < DEFAULT_EPISODES // 2
    )
    return rollout.play(
        lambda log: log.records["steps"][log.records["truncated"]].sum() >= step_budget, checkpoints
    )


def _attach_partial_result(error: BaseException, rollout: Rollout, env_id: str) -> None:
    if rollout.finished_count < 2 * rollout.runner.series_length or isinstance(error, StateLeakError):
        return
    try:
        rollout.runner.decoder.check_unambiguous()
    except InputError:
        return
    result = error.result = summarize_rollout(rollout, env_id)  # type: ignore[attr-defined]
    gap = "unknown" if result.gap is None else f"{result.gap.mean:.4g}"
    if result.unreadable:
        gap += f", with {result.unreadable:,} of {result.steps:,} replies unreadable"
    error.add_note(
        f"The {result.episodes:,} finished episodes have cost {result.cost.mean:.4g} and gap {gap}. "
        "They are kept in this exception's `result`."
    )


def _is_optimal(agent: RuleAgent | None, problem: Problem) -> bool:
    """With tasks, this is whether the agent is the best one that does not know the task."""
    optimal_name = get_optimal_name(problem)
    if agent is None or optimal_name is None:
        return False
    if agent.name == "optimal":
        return True
    if split_options(optimal_name)[0] != split_options(agent.name)[0]:
        return False
    rule, optimal_rule = agent.rule, cast(RuleAgent, make_agent("optimal", problem)).rule
    return bool(
        rule.update == optimal_rule.update
        and rule.memory.rules == optimal_rule.memory.rules
        and rule.memory.state == optimal_rule.memory.state
    )


def _compute_regret_bound(agent: RuleAgent | None, problem: Problem, summaries: Array) -> float | None:
    """Return the rule's guarantee, averaged over the episodes."""
    if not (agent and agent.rule.guarantee and isinstance(problem, RaceProblem)):
        return None
    if problem.has_absences() or problem.tasks:
        return None
    best_losses, counts = np.unique(summaries["best_expert_mistakes"], return_counts=True)
    bounds = [agent.rule.guarantee(best_loss, problem.rounds) - best_loss for best_loss in best_losses]
    return float(np.average(bounds, weights=counts))


def _estimate_series_gaps(
    gaps: Array, deviated: Array, series_length: int, episode_cost: float
) -> tuple[Estimate, tuple[Estimate, ...] | None]:
    """Return the mean gap of an episode and, if there are series, that of the episode at each position."""
    gaps = gaps.reshape(-1, series_length)
    deviated = deviated.reshape(-1, series_length)
    mean_gap = estimate_gap(gaps.mean(axis=1), int(deviated.any(axis=1).sum()), episode_cost)
    if series_length == 1:
        return mean_gap, None
    return mean_gap, tuple(
        estimate_gap(gaps[:, index], int(deviated[:, index].sum()), episode_cost)
        for index in range(series_length)
    )


def summarize_rollout(rollout: Rollout, env_id: str) -> Result:
    """Return the result of the episodes that are finished."""
    runner, problem = rollout.runner, rollout.problem
    records, summaries = rollout.log.get_prefix(rollout.finished_count)
    # A rule's guarantees hold only without wrappers, and for the parameters that it was made for.
    agent = runner.rule_agent if runner.rule_agent and runner.rule_agent.problem == problem else None
    fields = summaries.dtype.names or ()
    solutions = solve_tasks(problem)
    series_length = runner.series_length
    is_optimal = _is_optimal(agent, problem)
    notes = [next((solution.note for solution in solutions if solution.note), "")]
    gap = deviated = gap_by_episode = None
    if judges := get_judges(problem):
        deviated = int(records["deviated"].sum())
        # An agent that is proven optimal needs no allowance for deviations that were not observed.
        episode_cost = 0.0 if is_optimal and not problem.tasks else max(judge.stakes for judge in judges)
        gap, gap_by_episode = _estimate_series_gaps(
            records["gap"], records["deviated"], series_length, episode_cost
        )
        if problem.tasks:
            notes += [ORACLE_NOTE, solve_bayes(problem).note]
    bayes_gap = bayes_gap_by_episode = None
    if bayes_judge := get_bayes_judge(problem, series_length):
        bayes_gap, bayes_gap_by_episode = _estimate_series_gaps(
            records["bayes_gap"],
            records["bayes_gap"] != 0,
            series_length,
            0.0 if is_optimal else bayes_judge.stakes,
        )

    def estimate_series_mean(values: Array) -> Estimate:
        """The episodes of one series are not independent, so each series is one sample."""
        return estimate_mean(values.reshape(-1, series_length).mean(axis=1))

    result = Result(
        env=env_id,
        params=runner.problem.get_params(),
        agent=runner.name,
        episodes=len(records),
        seed=runner.seed,
        unit=problem.unit,
        cost=estimate_series_mean(records["cost"]),
        gap=gap,
        truncated=Proportion.from_flags(records["truncated"]),
        error=Proportion.from_flags(~summaries["is_success"] | records["truncated"])
        if "is_success" in fields
        else None,
        regret=estimate_series_mean(summaries["regret"]) if "regret" in fields else None,
        regret_bound=_compute_regret_bound(agent, problem, summaries),
        deviated=deviated,
        optimum=optimal_cost(problem),
        allowed_error=problem.get_allowed_error(),
        proven=agent is not None and agent.rule.proven,
        steps=int(records["steps"].sum()),
        facts={} if problem.tasks else dict(solutions[0].facts),
        note="; ".join(filter(None, notes)),
        losses=None,
        per_episode=records,
        output_type=runner.decoder.get_reported_type(),
        bayes_gap=bayes_gap,
        gap_by_episode=gap_by_episode,
        bayes_gap_by_episode=bayes_gap_by_episode,
    )
    return add_text_fields(result, rollout.driver)

"""`train`: a learner's policy, with its learning curve in terms of the gap.

The curve is measured separately and never affects the training: the returned policy is the last one.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

lazy import torch
lazy from torch.utils.tensorboard import SummaryWriter

from coinrace.agents.adapters.seeding import seed_global_generators
from coinrace.agents.learned.architecture import create_card
from coinrace.agents.learned.blas_threads import limit_blas_threads
from coinrace.agents.learned.card import CurvePoint, get_resume_options
from coinrace.agents.learned.policy import LearnedAgent
from coinrace.agents.learned.settings import (
    DaggerSettings,
    NativePPOSettings,
    NetworkSettings,
    resolve_settings,
)
from coinrace.agents.registry import split_options
from coinrace.envs.checks import InputError, check_int, require_extra
from coinrace.envs.identify import identify
from coinrace.envs.problem import Problem
from coinrace.envs.randomness import Purpose, make_root_keys
from coinrace.evaluation.evaluate import evaluate
from coinrace.evaluation.rollout.task_solutions import solve_tasks
lazy from coinrace.agents.learned.dagger import train_dagger
lazy from coinrace.agents.learned.ppo_training import train_ppo
lazy from coinrace.agents.learned.sb3_training import ScalarLogger, train_sb3
lazy from coinrace.agents.learned.tabular import train_tabular
lazy from coinrace.evaluation.diagnostics.oracle import Oracle

CURVE_SEED = 2**100  # far from ordinary evaluation seeds, so the curve's episodes are distinct from theirs
CURVE_EPISODES = 200


def train(
    algorithm: str,
    env: Any,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    start: LearnedAgent | None = None,
    curve_points: int = 10,
    progress: Callable[[int, int], None] | None = None,
    tensorboard: str | None = None,
    **options: Any,
) -> LearnedAgent:
    """Train a policy, with the settings that are tuned for the environment.

    Args:
        algorithm: A learner's name, optionally with settings, as in `ppo:width=32`.
        env: An environment id, or an environment without wrappers.
        seed: The training seed.
        env_kwargs: Parameters that override those of `env`.
        start: A policy of the same algorithm to resume training from.
        curve_points: The number of evaluations to append to `policy.card["curve"]`, at most 1,000. Unless it is
            0, the curve also has a point from before the first step.
        progress: Called as `progress(completed_steps, total_steps)` during training.
        tensorboard: The directory for TensorBoard logs.
        **options: Settings that override the tuned ones, such as `steps=100_000`.

    Returns:
        The policy after the last update.

    Raises:
        InputError: If an argument is invalid, or the learner or `start` does not fit the environment.
        MissingExtraError: If the learner needs the `rl` extra, or `tensorboard` needs its extra.
    """
    env_id, problem = identify(env, env_kwargs)
    algorithm, inline_options = split_options(algorithm)
    if start is not None and start.card["algorithm"] != algorithm:
        raise InputError(f"the saved policy was trained by {start.card['algorithm']}, not {algorithm}")
    options = inline_options | options
    resume_options = get_resume_options(start.card, options.get("reward")) if start else {}
    if start and "one_slot" in resume_options:  # the curriculum is a setting of long searches only
        network = {"network": resume_options["network"]}
        if "one_slot" not in resolve_settings(algorithm, env_id, problem, network).to_dict():
            del resume_options["one_slot"]
            resume_options.pop("min_finishes", None)
    settings = resolve_settings(algorithm, env_id, problem, resume_options | options)
    card = create_card(algorithm, env_id, problem, settings, seed, start.card if start else None)
    if start and start.card["network"] != card["network"]:
        raise InputError(f"the saved policy has network={start.card['network']}, not {card['network']}")
    curve_points = check_int("curve_points", curve_points, 0, 1000)
    if tensorboard and not isinstance(settings, NetworkSettings):
        raise InputError(
            f"{algorithm} writes no TensorBoard logs; its learning curve is in the policy's card"
        )

    initial_steps = card["steps"]
    total_steps = settings.steps
    evaluation_steps = [total_steps * index // curve_points for index in range(curve_points)]
    if card["curve"] and card["curve"][-1]["steps"] == initial_steps:  # `start` has the initial point already
        evaluation_steps = [step for step in evaluation_steps if step > 0]
    # SB3 takes 32-bit seeds, and resumed training must not repeat the episodes of the earlier run.
    trainer_seed = int(make_root_keys(seed + initial_steps, Purpose.PLAY)[0]) % 2**32

    is_network = isinstance(settings, NetworkSettings)
    make_gap_teacher = Oracle if card["settings"].get("reward") == "gap" else None

    with (
        _open_log(tensorboard) as log_scalar,
        _isolate_torch_state(trainer_seed) if is_network else contextlib.nullcontext(),
    ):

        def append_point(policy: LearnedAgent, steps: int) -> None:
            point = _evaluate_curve_point(policy, problem, steps)
            card["curve"].append(point)
            if log_scalar:
                log_scalar("eval/cost", point["cost"]["mean"], steps)
                if point["gap"]:
                    log_scalar("eval/gap", point["gap"]["mean"], steps)

        def on_step(completed_steps: int, take_snapshot: Callable[[], LearnedAgent]) -> None:
            if progress:
                progress(min(completed_steps, total_steps), total_steps)
            if evaluation_steps and evaluation_steps[0] <= completed_steps < total_steps:
                evaluation_steps[:] = [step for step in evaluation_steps if step > completed_steps]
                append_point(take_snapshot(), initial_steps + completed_steps)

        match settings:
            case NativePPOSettings():
                policy = train_ppo(card, settings, problem, trainer_seed, start, on_step, make_gap_teacher)
            case DaggerSettings():
                policy = train_dagger(card, settings, problem, trainer_seed, start, on_step, Oracle)
            case NetworkSettings():
                policy = train_sb3(
                    card, settings, problem, trainer_seed, start, on_step, make_gap_teacher, log_scalar
                )
            case _:
                policy = train_tabular(card, settings, problem, trainer_seed, start, on_step)
        if curve_points:
            append_point(policy, policy.card["steps"])
    return policy


@contextlib.contextmanager
def _isolate_torch_state(seed: int) -> Iterator[None]:
    """Use one torch thread, one BLAS thread and seeded global generators, and restore the caller's on exit.

    A threaded matrix product rounds differently, in NumPy as in torch, and training amplifies the difference.
    """
    with require_extra("rl"):
        thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with limit_blas_threads(), seed_global_generators(seed), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)


@contextlib.contextmanager
def _open_log(log_directory: str | None) -> Iterator[ScalarLogger | None]:
    """Yield a function that writes a scalar to TensorBoard, or None without `log_directory`.

    A live TensorBoard follows only the newest file in a directory, so all scalars go through one writer.
    """
    if not log_directory:
        yield None
        return
    with require_extra("tensorboard"):
        writer: Any = SummaryWriter(log_directory, flush_secs=1)
    with writer:
        yield writer.add_scalar


def _evaluate_curve_point(policy: LearnedAgent, problem: Problem, steps: int) -> CurvePoint:
    step_limit = min(problem.get_step_limit(), _get_curve_step_limit(problem))
    record = evaluate(
        policy, problem, CURVE_EPISODES, CURVE_SEED, {"max_steps": step_limit}, threads=1
    ).to_json()
    return CurvePoint(
        steps=steps, cost=record["cost"], gap=record["gap"], is_lower_bound=record["is_lower_bound"]
    )


def _get_curve_step_limit(problem: Problem) -> int:
    """Return a step limit that keeps the evaluation short when an untrained policy never terminates."""
    if problem.has_fixed_length:
        return 100_000
    # In a search, the optimal cost is the mean length of an optimal episode.
    optimal_costs = [solution.cost or 0 for solution in solve_tasks(problem)]
    return int(12 * max(optimal_costs)) + 20 if min(optimal_costs) >= 1 else 5_000

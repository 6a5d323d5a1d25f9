"""The child process that runs jobs. For each job it sends progress fractions, and then a `JobOutcome`."""

import contextlib
import json
import os
import random
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from coinrace.agents.adapters.loading import load_policy_source, parse_policy_name
from coinrace.agents.learned.policy import LearnedAgent
from coinrace.agents.rule import RuleAgent
from coinrace.envs.checks import InputError, MissingExtraError
from coinrace.envs.identify import identify
from coinrace.envs.interfaces.single import make_single
from coinrace.envs.interfaces.text import TextEnv
from coinrace.envs.records import Array
from coinrace.evaluation.evaluate import evaluate
from coinrace.evaluation.runtime.process import Channel, connect_to_parent
from coinrace.evaluation.sweeps.dependency_tracker import DependencyTracker
from coinrace.evaluation.sweeps.inputs import hash_source_files
from coinrace.evaluation.sweeps.job import Job, JobOutcome, make_failure, make_record_header
from coinrace.evaluation.sweeps.records import CompletedRecord
from coinrace.evaluation.sweeps.user_learner import train_user_learner
from coinrace.evaluation.training import train

BLOCK_COUNT = 100  # episodes are stored as this many block means, which suffice for paired comparisons
_LOSS_MAP_STEPS = 100_000  # the approximate number of steps sampled for a policy's loss map
_TRAINING_PROGRESS_FRACTION = 0.95  # the part of a learner's progress bar that training takes
_PROGRESS_INTERVAL_SECONDS = 0.1


def run_job(job: Job, report_progress: Callable[[float], None]) -> JobOutcome:
    """Run `job` in this process. An exception becomes a failed record."""
    if job.code != hash_source_files():
        return make_failure(job, "the worker's coinrace differs from the one that started the sweep")
    random.seed(job.seed)  # makes a user's agent reproducible if it uses the global generators
    np.random.seed(job.seed % 2**32)
    try:
        return _train_and_evaluate(job, report_progress)
    except (InputError, MissingExtraError) as error:
        return make_failure(job, str(error), traceback.format_exc())
    except (Exception, SystemExit) as error:
        return make_failure(job, f"{type(error).__name__}: {error}", traceback.format_exc())


def _train_and_evaluate(job: Job, report_progress: Callable[[float], None]) -> JobOutcome:
    start_time = time.perf_counter()
    _, problem = identify(job.env, job.params)
    path, function_name, _ = parse_policy_name(job.policy)
    training = None
    if job.settings is not None and path is not None:
        training = train_user_learner(
            path,
            function_name,
            identify(job.env, job.train_params)[1],
            problem,
            job.settings,
            job.replicate or 0,
            lambda fraction: report_progress(_TRAINING_PROGRESS_FRACTION * fraction),
        )
        policy = training.policy
        saved_policy = None
        initial_progress = _TRAINING_PROGRESS_FRACTION
    elif job.settings is None:
        policy = load_policy_source(job.policy, problem)
        saved_policy = None
        initial_progress = 0.0
    else:
        policy = train(
            job.policy,
            job.env,
            job.replicate or 0,
            job.train_params,
            progress=lambda steps, total_steps: report_progress(
                _TRAINING_PROGRESS_FRACTION * steps / total_steps
            ),
            **job.settings,
        )
        saved_policy = policy.to_bytes()
        initial_progress = _TRAINING_PROGRESS_FRACTION

    def report_episodes(finished_count: int) -> None:
        report_progress(initial_progress + (1 - initial_progress) * finished_count / job.episodes)

    options: dict[str, Any] = {
        "seed": job.seed,
        "deterministic": job.deterministic,
        "threads": 1,
        "episodes_per_task": job.episodes_per_task,
    }
    if job.text:  # each call may be paid for, so the loss map comes from the same episodes
        options |= {"concurrency": job.concurrency, "map_losses": True}
    numeric_env = training.test_env if training else problem
    env = TextEnv(make_single(problem)) if job.text else numeric_env
    result = evaluate(policy, env, job.episodes, progress=report_episodes, **options)
    record = cast(CompletedRecord, {**make_record_header(job, "done"), **result.to_json(), "agent": job.name})
    _add_training_metadata(record, job, policy)
    if training:
        record["trained_steps"] = training.step_count
        record["training_note"] = training.note
    if not isinstance(policy, RuleAgent) and result.deviated and job.is_final and not job.text:
        episode_count = int(np.clip(_LOSS_MAP_STEPS * job.episodes // result.steps, 2, job.episodes))
        episode_count = max(2, episode_count // job.episodes_per_task) * job.episodes_per_task
        record["losses"] = evaluate(policy, numeric_env, episode_count, map_losses=True, **options).losses
    episodes = result.per_episode
    record["blocks"] = _compute_block_means(episodes["gap" if result.gap else "cost"], job.episodes_per_task)
    if result.gap and result.optimum is None:
        record["optimum_blocks"] = _compute_block_means(
            episodes["cost"] - episodes["gap"], job.episodes_per_task
        )
    record["seconds"] = time.perf_counter() - start_time
    return JobOutcome(record, saved_policy)


def _add_training_metadata(record: CompletedRecord, job: Job, policy: object) -> None:
    """Copy the policy's training metadata. A checkpoint's curve is used only if it was measured on this task."""
    card: Any = policy.card if isinstance(policy, LearnedAgent) else {}
    is_same_task = json.dumps([card.get("env"), card.get("params")]) == json.dumps(
        [job.env, record["params"]]
    )
    has_curve = job.settings is not None or (job.replicate is not None and is_same_task)
    steps = job.checkpoint_steps
    if steps is None:
        steps = card.get("steps", getattr(policy, "num_timesteps", None))  # Stable-Baselines3's attribute
    record["curve"] = card.get("curve") if has_curve else None
    record["trained_steps"] = steps if isinstance(steps, int) else None
    record["training_note"] = card.get("note")


def _compute_block_means(values: Array, series_length: int) -> list[float]:
    values = values.reshape(-1, series_length)  # no series is split between blocks
    return [float(block.mean()) for block in np.array_split(values, min(BLOCK_COUNT, len(values)))]


def _make_progress_reporter(parent: Channel) -> Callable[[float], None]:
    """Return a rate-limited function that sends the completed fraction to `parent`."""
    last_fraction = 0.0
    last_time = time.monotonic()

    def report_progress(fraction: float) -> None:
        nonlocal last_fraction, last_time
        if fraction > last_fraction and time.monotonic() > last_time + _PROGRESS_INTERVAL_SECONDS:
            last_fraction = fraction
            last_time = time.monotonic()
            parent.send(float(fraction))

    return report_progress


def _serve_jobs(parent: Channel, tracker: DependencyTracker) -> None:
    while True:
        job, suite_directory = parent.receive()
        parent.send(0.0)  # starts the job's timeout
        tracker.start_job(job.digests)
        if job.runs_user_code:
            tracker.install_hooks()
        outcome = run_job(job, _make_progress_reporter(parent))
        inputs = tracker.collect_inputs(suite_directory)
        outcome.record["inputs"] = inputs
        for package, fingerprint in inputs["packages"].items():
            outcome.record["versions"][package] = fingerprint.split()[0]
        parent.send(outcome)


if __name__ == "__main__":
    hash_source_files()  # caches the digest while the files still match the imported modules
    with contextlib.suppress(EOFError):
        _serve_jobs(connect_to_parent(), DependencyTracker(root=Path(sys.argv[1])))
    os._exit(0)

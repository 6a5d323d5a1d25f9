"""Adapts a built-in suite to an installation without the `rl` extra: the shipped `ppo` replaces deep learners."""

import importlib.util
from dataclasses import replace

from coinrace.agents.learned.settings import needs_torch
from coinrace.agents.registry import make_agent
from coinrace.envs.checks import InputError, format_install_hint
from coinrace.envs.identify import identify
from coinrace.evaluation.sweeps.built_in_suites import SUITE_DIRECTORY
from coinrace.evaluation.sweeps.job import Job
from coinrace.evaluation.sweeps.suite import Suite


def adapt_suite_to_installation(suite: Suite) -> tuple[Suite, str]:
    """Return a suite that can run here, and a message if it differs from `suite`. A user's suite is unchanged."""
    missing_modules = [
        name for name in ("torch", "stable_baselines3") if importlib.util.find_spec(name) is None
    ]
    is_built_in = suite.files.directory == SUITE_DIRECTORY.resolve()
    if not missing_modules or not is_built_in or not any(map(_requires_torch, suite.jobs)):
        return suite, ""
    jobs = [_make_shipped_policy_job(job) if _requires_torch(job) else job for job in suite.jobs]
    message = (
        f"{missing_modules[0]} is not installed, so the shipped ppo is ranked in place of the deep learners"
    )
    if None in jobs:
        message += ", on the environments that it supports"
    message += f". To train them, run: {format_install_hint('rl')}"
    unique_jobs = {job.key: job for job in jobs if job is not None}
    return replace(suite, jobs=list(unique_jobs.values())), message


def _requires_torch(job: Job) -> bool:
    return job.settings is not None and not job.runs_user_code and needs_torch(job.policy)


def _make_shipped_policy_job(job: Job) -> Job | None:
    """Return a job that evaluates the shipped `ppo` on `job`'s environment, or None if none supports it."""
    _, problem = identify(job.env, job.params)
    try:
        make_agent("ppo", problem)
    except InputError:
        return None
    return Job(
        env=job.env,
        params=job.params,
        name="ppo",
        policy="ppo",
        episodes=job.episodes,
        seed=job.seed,
        swept=job.swept,
        seconds=job.seconds,
        episodes_per_task=job.episodes_per_task,
    )

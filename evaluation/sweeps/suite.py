"""Expands a suite file into a list of jobs. The whole file is validated before any job starts."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from coinrace.agents.adapters.loading import parse_policy_name
from coinrace.agents.learned.settings import MAX_TRAINING_STEPS, resolve_settings_dict
from coinrace.agents.registry import format_agent_name, make_agent
from coinrace.envs.checks import (
    InputError,
    TooLargeError,
    check_bool,
    check_choice,
    check_int,
    check_sequence,
    real,
)
from coinrace.envs.identify import identify
from coinrace.envs.interfaces.text_presets import get_preset_params
from coinrace.envs.problem import Problem
from coinrace.envs.randomness import check_seed
from coinrace.evaluation.evaluate import DEFAULT_EPISODES, MAX_EPISODES, check_series_length
from coinrace.evaluation.runtime.settings_file import check_table, prefix_errors, read_toml
from coinrace.evaluation.sweeps.built_in_suites import SUITE_DIRECTORY, list_built_in_suites
from coinrace.evaluation.sweeps.job import Job
from coinrace.evaluation.sweeps.job_files import JobFiles
from coinrace.evaluation.sweeps.learner_suites import add_learner, load_baselines
from coinrace.evaluation.sweeps.records import CompletedRecord
from coinrace.evaluation.sweeps.suite_tables import (
    AGENT_KEYS,
    TomlTable,
    count_jobs,
    expand_checkpoints,
    expand_grid,
    parse_agent_tables,
    parse_training_seeds,
)
from coinrace.evaluation.text.runs import DEFAULT_TEXT_EPISODES, MAX_CONCURRENCY, reads_text
lazy from coinrace.evaluation.sweeps.user_learner import SIGNAL_NOTES

MAX_JOBS = 100_000

_DEFAULTS = {
    "episodes": None,
    "seed": 0,
    "training_seeds": [0],
    "steps": None,
    "seconds": None,
    "episodes_per_task": 1,
    "text": False,
    "concurrency": 1,
}
_RUN_KEYS = ["env", "agents", "params", "grid", "train_params", *_DEFAULTS]
_LEARNER_KEYS = [key for key in AGENT_KEYS if key not in ("agent", "checkpoints")]
_FIELDS_SHARED_BY_REPLICATES = ("settings", "train_params", "deterministic")


@dataclass(frozen=True)
class Suite:
    """A validated suite: its file's stem, its distinct jobs, and the files that they use."""

    name: str
    jobs: list[Job]
    files: JobFiles
    baselines: Sequence[CompletedRecord] = ()  # stored records that are ranked beside the jobs


class _ResolvedEnv(NamedTuple):
    env_id: str
    problem: Problem
    params: dict[str, Any]  # with the path of `data` normalized
    digests: dict[str, str]


def load_suite(
    source: str | Path, overrides: Mapping[str, Any] | None = None, learner: str | None = None
) -> Suite:
    """Read and validate a suite.

    Args:
        source: The path of a TOML file, or the name of a built-in suite.
        overrides: Values that replace settings such as `episodes` and `seed` in every run. `steps` also
            replaces a learner's option of that name.
        learner: A user's `file.py:function` to train on each task. In a built-in suite, the stored records of
            the suite's own learners replace their jobs.

    Returns:
        The suite.

    Raises:
        InputError: If the suite is invalid or has more than `MAX_JOBS` jobs.
    """
    path = Path(source)
    if not path.suffix and not path.is_file():
        path = SUITE_DIRECTORY / f"{check_choice('suite', str(source), list_built_in_suites())}.toml"
    overrides = dict(overrides or {})
    option_overrides = {"steps": overrides["steps"]} if "steps" in overrides else {}
    document = read_toml(path)
    is_built_in = path.parent.resolve() == SUITE_DIRECTORY.resolve()
    # A built-in suite names no files, so a user's learner runs in the working directory.
    job_files = JobFiles(Path.cwd() if is_built_in and learner else path.parent)
    with prefix_errors(path.name):
        check_table("the suite", document, ["runs", *_DEFAULTS])
        runs = [
            _DEFAULTS
            | document
            | check_table("a run", run, _RUN_KEYS)
            | overrides
            | {"option_overrides": option_overrides}
            for run in check_sequence("runs", document.get("runs") or None, "[[runs]] tables")
        ]
        replaces_learners = is_built_in and learner is not None
        if learner is not None:
            add_learner(runs, learner, replaces_learners)
        job_count = sum(count_jobs(run, job_files) for run in runs)
        if job_count > MAX_JOBS:
            raise TooLargeError(f"the suite has {job_count:,} jobs; the limit is {MAX_JOBS:,}")
        jobs_by_key: dict[str, Job] = {}
        for run_number, run in enumerate(runs, 1):
            with prefix_errors(f"run {run_number}"):
                jobs_by_key |= {job.key: job for job in _expand_run(run, job_files)}
        jobs = list(jobs_by_key.values())
        _check_agent_names(jobs)
    return Suite(path.stem, jobs, job_files, load_baselines(path.stem, jobs) if replaces_learners else ())


def _expand_run(run: TomlTable, job_files: JobFiles) -> Iterator[Job]:
    is_text = check_bool("text", run["text"])
    concurrency = check_int("concurrency", run["concurrency"], 1, MAX_CONCURRENCY)
    if concurrency > 1 and not is_text:
        raise InputError(f"concurrency={concurrency} needs text = true")
    default_episodes = DEFAULT_TEXT_EPISODES if is_text else DEFAULT_EPISODES
    episodes = check_int(
        "episodes", default_episodes if run["episodes"] is None else run["episodes"], 2, MAX_EPISODES
    )
    series_length = check_series_length(run["episodes_per_task"], episodes)
    seed = check_seed(run["seed"])
    timeout = None if run["seconds"] is None else real("seconds", run["seconds"], 0, math.inf, "()")
    for swept_params in expand_grid(run):
        params = check_table("params", run.get("params", {})) | swept_params
        if is_text:
            params = get_preset_params(run.get("env", ""), params)
        env = _resolve_env(run.get("env"), params, job_files)
        template = Job(
            env=env.env_id,
            params=env.params,
            name="",
            policy="",
            episodes=episodes,
            seed=seed,
            swept=swept_params,
            digests=env.digests,
            seconds=timeout,
            episodes_per_task=series_length,
        )
        for agent in parse_agent_tables(run):
            for job in _expand_agent(template, run, agent, env.problem, job_files):
                plays_text = is_text and job.settings is None and reads_text(job.policy)
                yield replace(job, text=True, concurrency=concurrency) if plays_text else job


def _resolve_env(env: object, params: dict[str, Any], job_files: JobFiles) -> _ResolvedEnv:
    if not isinstance(env, str):
        raise InputError(f'env must be an id such as "CoinSearch-v0"; got {env!r}')
    file_params = {}
    for name in ("data", "outcome_file"):
        if isinstance(params.get(name), str):
            file_params[name] = job_files.normalize_path(params[name])
    digests = job_files.hash_files(file_params.values())
    absolute_file_params = {name: job_files.directory / path for name, path in file_params.items()}
    env_id, problem = identify(env, params | absolute_file_params)
    return _ResolvedEnv(env_id, problem, params | file_params, digests)


def _expand_agent(
    template: Job, run: TomlTable, agent: TomlTable, problem: Problem, job_files: JobFiles
) -> Iterator[Job]:
    if "deterministic" in agent:
        template = replace(template, deterministic=check_bool("deterministic", agent["deterministic"]))
    for swept_options in expand_grid(agent):
        options = check_table("options", agent.get("options", {})) | swept_options
        template = replace(template, swept_options=swept_options)
        if "train" in agent:
            jobs = _make_training_jobs(template, run, agent, options, problem, job_files)
        else:
            jobs = _make_evaluation_jobs(template, agent, options, problem, job_files)
        for job in jobs:
            name = format_agent_name(str(agent["name"]), swept_options) if "name" in agent else job.name
            yield replace(job, name=name)


def _make_training_jobs(
    template: Job,
    run: TomlTable,
    agent: TomlTable,
    options: dict[str, Any],
    problem: Problem,
    job_files: JobFiles,
) -> Iterator[Job]:
    check_table("an agent to train", agent, _LEARNER_KEYS)
    path, algorithm, inline_options = parse_policy_name(str(agent["train"]), default_name="train")
    options = inline_options | options
    train_params = template.params | check_table("train_params", run.get("train_params", {}))
    training_env = _resolve_env(template.env, train_params, job_files)
    if training_env.problem.get_interface() != problem.get_interface():
        raise InputError(
            "train_params must not change the observation or the sizes, or the policy cannot be evaluated; "
            f"got train_params={run.get('train_params')}"
        )
    budget = {} if run["steps"] is None else {"steps": run["steps"]}
    requested_settings = budget | options | run["option_overrides"]
    digests = template.digests | training_env.digests
    digests |= job_files.hash_files(check_sequence("files", agent.get("files", []), "files"))
    if path is None:
        settings = resolve_settings_dict(algorithm, template.env, training_env.problem, requested_settings)
    else:
        settings = _resolve_user_settings(requested_settings)
        digests |= job_files.hash_files([path])
        algorithm = f"{job_files.normalize_path(path)}:{algorithm}"
    template = replace(
        template,
        name=format_agent_name(algorithm, options),
        policy=algorithm,
        settings=settings,
        train_params=training_env.params,
        digests=digests,
    )
    for seed in parse_training_seeds(run):
        yield replace(template, replicate=check_int("a training seed", seed, 0, 2**63))


def _resolve_user_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if "steps" not in settings:
        raise InputError("a learner in a file needs a budget: set `steps` in the run, or pass --steps")
    if "signal" in settings:
        check_choice("signal", settings["signal"], SIGNAL_NOTES)
    return settings | {"steps": check_int("steps", settings["steps"], 1, MAX_TRAINING_STEPS)}


def _make_evaluation_jobs(
    template: Job, agent: TomlTable, options: dict[str, Any], problem: Problem, job_files: JobFiles
) -> Iterator[Job]:
    if "agent" not in agent and not ("checkpoints" in agent and "name" in agent):
        raise InputError(
            f"an agent's table needs agent, or train, or both checkpoints and name; got the keys {list(agent)}"
        )
    grid_values = template.params | template.swept_options
    for checkpoint in expand_checkpoints(agent, job_files, grid_values):
        name = str(agent.get("agent", checkpoint.file))
        path, base_name, inline_options = parse_policy_name(name)
        all_options = inline_options | options
        if options:
            name = format_agent_name(f"{path}:{base_name}" if path else base_name, all_options)
        if checkpoint.file and "agent" in agent:
            all_options["checkpoint"] = checkpoint.file
        if path is None:
            make_agent(base_name, problem, **all_options)  # validates the name and the options
            yield replace(template, name=name, policy=format_agent_name(base_name, all_options))
            continue
        file_options = {
            key: job_files.normalize_path(value)
            for key, value in all_options.items()
            if key == "checkpoint" or job_files.has_file(value)
        }
        extra_files = check_sequence("files", agent.get("files", []), "files")
        digests = job_files.hash_files([path, *file_options.values(), *extra_files])
        quoted_options = {key: repr(value) for key, value in (all_options | file_options).items()}
        yield replace(
            template,
            name=name,
            policy=f"{job_files.normalize_path(path)}:{format_agent_name(base_name, quoted_options)}",
            digests=template.digests | digests,
            replicate=checkpoint.replicate,
            checkpoint_steps=checkpoint.steps,
            is_final=checkpoint.is_final,
        )


def _check_agent_names(jobs: list[Job]) -> None:
    """Reject different agents with the same name, which would be pooled as training seeds of one agent."""
    reference_jobs: dict[str, Job] = {}
    sample_keys = set()
    for job in jobs:
        row_key = json.dumps(
            [job.env, job.params, job.episodes, job.seed, job.episodes_per_task, job.name], sort_keys=True
        )
        reference = reference_jobs.setdefault(row_key, job)
        sample_key = (row_key, job.replicate, None if job.is_final else job.checkpoint_steps)
        is_new_replicate = (
            all(getattr(job, name) == getattr(reference, name) for name in _FIELDS_SHARED_BY_REPLICATES)
            and None not in (job.replicate, reference.replicate)
            and sample_key not in sample_keys
        )
        if job is not reference and not is_new_replicate:
            raise InputError(f"two different agents on {job.env} are called {job.name!r}: set `name` on one")
        sample_keys.add(sample_key)

"""`benchmark --learner`: adds a user's learner to each task of a suite, beside the stored rows of our learners."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coinrace.agents.adapters.loading import parse_policy_name
from coinrace.agents.registry import format_agent_name
from coinrace.envs.checks import InputError
from coinrace.evaluation.sweeps.job import Job
from coinrace.evaluation.sweeps.records import CompletedRecord
from coinrace.evaluation.sweeps.suite_tables import TomlTable, parse_agent_tables

BASELINE_DIRECTORY = Path(__file__).with_name("baselines")
STORED_NOTE = "stored with the package, and not trained in this run"
_TEST_KEYS = ("env", "params", "grid", "episodes", "seed", "episodes_per_task")
_TRAINING_KEYS = ("train_params", "steps", "training_seeds")


def add_learner(runs: list[TomlTable], learner: str, is_built_in: bool) -> None:
    """Add `learner` to each run that trains or tests differently, once for each signal of the run's own learners.

    In a built-in suite it replaces those learners, and joins only the first run of a task, which has the task's budget.
    """
    path, name, options = parse_policy_name(learner if ".py" in learner.lower() else "", default_name="train")
    if path is None or path.suffix.lower() != ".py":
        raise InputError(f"--learner must name a function in a file, such as mine.py:train; got {learner!r}")
    trainings_by_test: dict[str, set[str]] = {}
    for run_number, run in enumerate(runs, 1):
        agents = parse_agent_tables(run)
        signals = list(dict.fromkeys(_get_signal(agent) for agent in agents if "train" in agent))
        run["agents"] = [agent for agent in agents if not (is_built_in and "train" in agent)]
        trainings = trainings_by_test.setdefault(_serialize_values(run, _TEST_KEYS), set())
        training = _serialize_values(run, () if is_built_in else _TRAINING_KEYS)
        if training in trainings:
            continue
        suffix = f", run {run_number}" if trainings else ""
        trainings.add(training)
        if "signal" in options or set(signals) <= {"reward"}:
            variants = [options]
        else:
            variants = [options | {"signal": signal} for signal in signals]
        for variant in variants:
            label = f"{path.name}:{format_agent_name(name, variant)}{suffix}"
            run["agents"].append({"train": f"{path.resolve()}:{name}", "options": variant, "name": label})
    runs[:] = [run for run in runs if run["agents"]]


def _serialize_values(run: TomlTable, keys: Sequence[str]) -> str:
    return json.dumps([run.get(key) for key in keys], default=str)


def _get_signal(agent: TomlTable) -> str:
    _, algorithm, options = parse_policy_name(str(agent["train"]), default_name="train")
    options |= agent.get("options", {})
    if algorithm == "dagger":
        return "optimal-action"
    return "gap" if options.get("reward") == "gap" else str(options.get("signal", "reward"))


def load_baselines(suite_name: str, jobs: Sequence[Job]) -> list[CompletedRecord]:
    """Return the stored records of our learners that were evaluated on the same episodes as one of `jobs`."""
    path = BASELINE_DIRECTORY / f"{suite_name}.jsonl"
    if not path.is_file():
        return []
    episode_sets = {_get_episode_set(vars(job)) for job in jobs}
    records = map(json.loads, path.read_text("utf-8").splitlines())
    return [
        record | {"note": "; ".join(filter(None, [record["note"], STORED_NOTE]))}
        for record in records
        if record["job"]["settings"] and _get_episode_set(record["job"]) in episode_sets
    ]


def count_tasks(jobs: Iterable[Mapping[str, Any]]) -> int:
    """Return the number of distinct sets of test episodes among `jobs`, given as dicts."""
    return len(set(map(_get_episode_set, jobs)))


def _get_episode_set(job: Mapping[str, Any]) -> str:
    return json.dumps([job["env"], job["params"], job["episodes"], job["seed"]], sort_keys=True)

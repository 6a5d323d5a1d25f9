"""`coinrace benchmark` and `coinrace report`."""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.progress import TaskID

from coinrace.commands.terminal import (
    JsonOption,
    WorkersOption,
    print_json,
    print_status,
    print_table,
    show_progress,
)
from coinrace.envs.checks import check_int, escape_control_characters
from coinrace.evaluation.sweeps.built_in_suites import list_built_in_suites
lazy from coinrace.evaluation.report.page import Report
lazy from coinrace.evaluation.report.run_tables import build_failure_table
lazy from coinrace.evaluation.sweeps.job import Job
lazy from coinrace.evaluation.sweeps.learner_suites import count_tasks
lazy from coinrace.evaluation.sweeps.runner import Sweep
lazy from coinrace.evaluation.sweeps.store import StoredRun
lazy from coinrace.evaluation.sweeps.suite import MAX_JOBS, load_suite
lazy from coinrace.evaluation.sweeps.without_torch import adapt_suite_to_installation

DEFAULT_OUTPUT_DIRECTORY = Path("coinrace-results")
_SUITE_HELP = f"A TOML file, or a built-in suite: {', '.join(list_built_in_suites())}."


def benchmark(
    suite_source: Annotated[str, typer.Argument(metavar="[SUITE]", help=_SUITE_HELP)] = "demo",
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out", help="The results directory. A stored result is reused if nothing has changed."
        ),
    ] = DEFAULT_OUTPUT_DIRECTORY,
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="Train this function on each task, and rank it beside the stored baselines.",
        ),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="Replace the suite's number of episodes.")] = None,
    steps: Annotated[int | None, typer.Option(help="Replace the suite's training budgets.")] = None,
    seed: Annotated[int | None, typer.Option(help="Replace the suite's seed for the episodes.")] = None,
    training_seeds: Annotated[
        int | None, typer.Option(help="Train each learner with this many seeds.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Replace the suite's timeout for each job.")] = None,
    workers: WorkersOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Rank agents against the optimum. With no suite, train PPO on both problems beside the classical agents."""
    options = {"episodes": episodes, "steps": steps, "seed": seed, "seconds": seconds}
    overrides: dict[str, object] = {name: value for name, value in options.items() if value is not None}
    if training_seeds is not None:
        overrides["training_seeds"] = list(range(check_int("--training-seeds", training_seeds, 1, MAX_JOBS)))
    suite = load_suite(suite_source, overrides, learner)
    if learner and suite_source in list_built_in_suites():
        covered_count = count_tasks(record["job"] for record in suite.baselines)
        print_status(
            f"Our learners are not trained again. They have stored results on the episodes of {covered_count} of "
            f"the {count_tasks(map(vars, suite.jobs))} tasks."
        )
    if scheduler is None:
        suite, adaptation_message = adapt_suite_to_installation(suite)
        if adaptation_message:
            print_status(adaptation_message)
    sweep = Sweep(suite, output_directory)
    if sweep.reused_count:
        print_status(
            f"Reused {sweep.reused_count:,} of {len(suite.jobs):,} jobs, whose dependencies have not changed."
        )
    try:
        run = _run_with_progress_bars(sweep, workers, scheduler)
    except KeyboardInterrupt, OSError:
        print_status(
            f"Stopped. Finished jobs are stored in {escape_control_characters(output_directory)}; "
            "run the same command to resume."
        )
        raise
    run_report = Report(run)
    _print_and_write_report(run_report, as_json)
    if run_report.failed_records:
        raise typer.Exit(1)


def _run_with_progress_bars(sweep: Sweep, workers: int | None, scheduler: str | None) -> StoredRun:
    job_count = len(sweep.pending_jobs)
    with show_progress() as progress_bars:
        overall_task = progress_bars.add_task("all jobs", total=job_count)
        tasks_by_job_key: dict[str, TaskID] = {}

        def update_progress(job: Job, fraction: float) -> None:
            title = escape_control_characters(f"{job.name} on {job.env}")
            if fraction < 1:
                if job.key not in tasks_by_job_key:
                    tasks_by_job_key[job.key] = progress_bars.add_task(title, total=1)
                progress_bars.update(tasks_by_job_key[job.key], completed=fraction)
                return
            progress_bars.advance(overall_task)
            if job.key in tasks_by_job_key:
                progress_bars.remove_task(tasks_by_job_key.pop(job.key))
            if progress_bars.disable:
                print_status(f"[{progress_bars.tasks[0].completed:.0f}/{job_count}] {title}")

        return sweep.run_jobs(workers, scheduler, update_progress)


def report(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A results directory, or one run in it.")
    ] = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Write a run's page, tables and figures."""
    run = StoredRun.open(directory)
    run.write_results_file()
    _print_and_write_report(Report(run), as_json)


def _print_and_write_report(run_report: Report, as_json: bool) -> None:
    if as_json:
        print_json(run_report.export_rows())
    else:
        explained_columns: set[str] = set()
        for table in [*run_report.build_ranking_tables(), build_failure_table(run_report.failed_records)]:
            legend = {
                column: text for column, text in table.legend.items() if column not in explained_columns
            }
            print_table(table._replace(legend=legend))
            explained_columns.update(legend)
    print_status(f"Report: {escape_control_characters(run_report.write_files())}")
    failed_count = len(run_report.failed_records)
    if failed_count or run_report.missing_count:
        print_status(f"Jobs that failed: {failed_count}. Jobs with no result: {run_report.missing_count}.")

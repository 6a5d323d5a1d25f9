"""Runs the jobs of a suite that have no current result, on local cores or on a Dask cluster."""

import contextlib
import os
import queue
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

lazy import distributed

from coinrace.envs.checks import InputError, check_int, require_extra
from coinrace.evaluation.sweeps.inputs import InputChecker
from coinrace.evaluation.sweeps.job import Job, JobOutcome, make_failure
from coinrace.evaluation.sweeps.store import StoredRun, locate_record
from coinrace.evaluation.sweeps.suite import Suite
from coinrace.evaluation.sweeps.worker import Worker, run_cluster_job

type ProgressCallback = Callable[[Job, float], None]

# A step of any other learner takes about `_SLOW_STEP_WORK` times as long as a step of PPO with one of these networks.
_FAST_NETWORKS = ("index", "symmetric", "ranks", "memory")
_SLOW_STEP_WORK = 5


def _estimate_training_work(job: Job) -> int:
    settings = job.settings or {}
    is_fast = job.policy in ("ppo", "recurrent-ppo") and settings.get("network") in _FAST_NETWORKS
    return int(settings.get("steps", 0)) * (1 if is_fast else _SLOW_STEP_WORK)


class Sweep:
    """One run of a suite, stored in `output_directory`.

    Attributes:
        suite: The suite.
        stored_run: The run's directory and records.
        pending_jobs: The jobs without a reusable result, in the order in which they start.
        reused_count: The number of jobs with a reusable result.
    """

    def __init__(self, suite: Suite, output_directory: Path) -> None:
        self.suite = suite
        checker = InputChecker(suite.files.directory)
        locations = {
            job.key: locate_record(output_directory, job.key, checker.is_current) for job in suite.jobs
        }
        self._record_names = {key: location.name for key, location in locations.items()}
        baselines = {f"baseline-{record['key']}": record for record in suite.baselines}
        self.stored_run = StoredRun.open_or_create(
            output_directory, suite.name, [*self._record_names.values(), *baselines]
        )
        for name, record in baselines.items():
            self.stored_run.save_outcome(name, JobOutcome(record))
        self.pending_jobs = [job for job in suite.jobs if not locations[job.key].is_reusable]
        # Longest first balances the workers. Jobs with user code are adjacent, as each restarts its worker's process.
        self.pending_jobs.sort(key=lambda job: (-_estimate_training_work(job), not job.runs_user_code))
        self.reused_count = len(suite.jobs) - len(self.pending_jobs)

    def run_jobs(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: ProgressCallback = lambda job, fraction: None,
    ) -> StoredRun:
        """Run the pending jobs, and store each record as soon as its job ends.

        Args:
            workers: The number of local processes; by default, one for each core.
            scheduler: The address of a Dask scheduler, to run the jobs on its cluster instead.
            progress: Called with a job and its completed fraction, which is 1 once its record is stored.

        Returns:
            The stored run.

        Raises:
            InputError: If `workers` is out of range, the scheduler is unreachable, or a file cannot be sent.
        """
        if workers is None:
            workers = os.process_cpu_count() or 1
        worker_count = check_int("workers", workers, 1, 4096)
        if scheduler and self.pending_jobs:
            outcomes = self._run_on_cluster(scheduler)
        else:
            outcomes = self._run_locally(worker_count, progress)
        with contextlib.closing(outcomes):
            for job, outcome in outcomes:
                self.stored_run.save_outcome(self._record_names[job.key], outcome)
                progress(job, 1)
        self.stored_run.write_results_file()
        return self.stored_run

    def _run_locally(
        self, worker_count: int, progress: ProgressCallback
    ) -> Generator[tuple[Job, JobOutcome]]:
        suite_directory = self.suite.files.directory
        workers = [Worker(suite_directory) for _ in range(worker_count)]
        idle_workers = queue.LifoQueue[Worker]()
        for worker in workers:
            idle_workers.put(worker)

        def run_on_idle_worker(job: Job) -> tuple[Job, JobOutcome]:
            worker = idle_workers.get()
            try:
                outcome = worker.run_job(
                    job, str(suite_directory), lambda fraction: progress(job, min(fraction, 0.99))
                )
                return job, outcome
            finally:
                idle_workers.put(worker)

        pool = ThreadPoolExecutor(worker_count)
        try:
            for future in as_completed(pool.submit(run_on_idle_worker, job) for job in self.pending_jobs):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.cancel_jobs()
            pool.shutdown()
            for worker in workers:
                worker.close()

    def _run_on_cluster(self, scheduler: str) -> Generator[tuple[Job, JobOutcome]]:
        files = self.suite.files
        packed_files = [files.pack_files(job.digests) for job in self.pending_jobs]
        try:
            with require_extra("cluster"):
                client = distributed.Client(scheduler, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        with client:
            jobs_by_future = {
                client.submit(run_cluster_job, job, job_files, str(files.directory), pure=False): job
                for job, job_files in zip(self.pending_jobs, packed_files)
            }
            for future in distributed.as_completed(list(jobs_by_future), loop=client.loop):
                job = jobs_by_future.pop(future)
                try:
                    outcome = future.result()
                except Exception as error:  # a cluster error: the job's exceptions are in its record
                    cause = (
                        f"the cluster could not run the job ({type(error).__name__}); "
                        "check that its workers have the same version of coinrace"
                    )
                    outcome = make_failure(job, cause, str(error))
                yield job, outcome

"""A user's learner in a suite: its budget, its signal, and the stored baselines beside it."""

import json
import time

import numpy as np
import psutil
import pytest

from coinrace import InputError, evaluate, make_sb3_env
from coinrace.agents.learned.teacher import GAP_NOTE, OPTIMAL_ACTION_NOTE
from coinrace.envs.identify import identify
from coinrace.evaluation.sweeps.learner_suites import BASELINE_DIRECTORY
from coinrace.evaluation.sweeps.runner import Sweep
from coinrace.evaluation.sweeps.suite import load_suite
from coinrace.evaluation.sweeps.user_learner import EnvFactory, train_user_learner
from coinrace.evaluation.sweeps.worker import run_cluster_job
from tests.conftest import ROOT

RACE = "ExpertRace-v0"


def make_factory(budget, signal="reward", seed=0):
    return EnvFactory(identify(RACE)[1], budget, seed, signal, lambda fraction: None)


def test_envs_share_and_enforce_the_budget():
    make_envs = make_factory(10)
    first, second = make_envs(4), make_envs(3)
    assert not np.array_equal(first.reset()[0][0], second.reset()[0][0])
    assert np.array_equal(make_factory(10)(4).reset()[0], make_factory(10)(4).reset()[0])
    first.step(np.zeros(4, int))
    second.step(np.zeros(3, int))
    with pytest.raises(InputError, match="budget of 10 steps"):
        first.step(np.zeros(4, int))
    second.step(np.zeros(3, int))
    assert make_envs.step_count == 10


def test_signal_selects_reward_or_info():
    gap_envs, oracle_envs = (make_factory(99, signal)(9) for signal in ("gap", "optimal-action"))
    gap_envs.reset(seed=0)
    oracle_envs.reset(seed=0)
    rewards = gap_envs.step(np.zeros(9, int))[1]
    assert np.array_equal(rewards, -oracle_envs.step(np.zeros(9, int))[4]["gap"]) and rewards.min() < 0


@pytest.mark.parametrize("file_name", ["learner_sb3.py", "learner_ppo.py"])
def test_example_learner_beats_random_within_budget(file_name):
    pytest.importorskip("stable_baselines3")
    problem = identify(RACE, {"experts": 2, "accuracy": 0.9})[1]
    settings = {"steps": 15_000, "signal": "reward"}
    path = ROOT / "examples" / file_name
    outcome = train_user_learner(path, "train", problem, problem, settings, 0, lambda _: None)
    assert outcome.step_count == 7 * 2048
    assert evaluate(outcome.policy, outcome.test_env, 20).gap.high < evaluate("random", problem, 20).gap.low


WRAPPED_LEARNER = """
import gymnasium as gym
import numpy as np
import coinrace

def train(make_envs, steps, seed, ending, signal="gap"):
    envs = coinrace.GapInfo(gym.wrappers.vector.RecordEpisodeStatistics(make_envs(4)))
    envs = gym.wrappers.vector.TransformObservation(envs, np.negative)
    envs.reset(seed=seed)
    for _ in range(steps // 4):
        envs.step(np.zeros(4, int))
    def follow_negated_advice(observation):
        return int(observation[0] < 0)
    return {
        "policy": follow_negated_advice,
        "envs": (follow_negated_advice, envs),
        "unwrapped": (follow_negated_advice, envs.unwrapped),
        "bare": (follow_negated_advice, make_envs(4)),
        "triple": (follow_negated_advice, envs, {}),
        "foreign": (follow_negated_advice, gym.make("CartPole-v1")),
    }[ending]
"""
TRAINING_PROBLEM = identify(RACE, {"rounds": 5, "tasks": [{"accuracy": 0.6}, {"accuracy": 0.7}]})[1]
TEST_PROBLEM = identify(RACE, {"rounds": 9, "accuracy": 0.9})[1]


def run_learner(directory, source, **options):
    path = directory / "mine.py"
    path.write_text(source)
    settings = {"steps": 40, **options}
    return train_user_learner(path, "train", TRAINING_PROBLEM, TEST_PROBLEM, settings, 0, lambda _: None)


@pytest.mark.parametrize(("ending", "sign"), [("envs", 1), ("unwrapped", -1)])
def test_learner_is_evaluated_on_test_problem_behind_returned_wrappers(tmp_path, ending, sign):
    outcome = run_learner(tmp_path, WRAPPED_LEARNER, ending=ending)
    expected = evaluate(lambda observation: int(sign * observation[0] > 0), TEST_PROBLEM, 50)
    assert evaluate(outcome.policy, outcome.test_env, 50).gap == expected.gap
    assert outcome.note == f"{GAP_NOTE}; {OPTIMAL_ACTION_NOTE}"  # the default signal, and its own GapInfo


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("policy", "trained behind TransformObservation"),
        ("bare", "trained behind TransformObservation"),
        ("triple", "got 3 values"),
        ("foreign", "got CartPoleEnv"),
    ],
)
def test_learner_that_does_not_return_its_wrappers_is_refused(tmp_path, ending, message):
    with pytest.raises(InputError, match=message):
        run_learner(tmp_path, WRAPPED_LEARNER, ending=ending)


RECORDING_LEARNER = """
import numpy as np

class Recorder:  # a wrapper with no base class
    def __init__(self, env):
        self.env = env
        self.keys = set()
        self.rewards = set()
    def __getattr__(self, name):
        return getattr(vars(self).get("env"), name)
    def step(wrapper, actions):
        transition = wrapper.env.step(actions)
        wrapper.rewards.update(transition[1].tolist())
        wrapper.keys.update(transition[4])
        return transition

def train(make_envs, steps, seed, signal, returns_envs=True):
    envs = Recorder(make_envs(4))
    envs.reset(seed=seed)
    for _ in range(steps // 4):
        envs.step(np.zeros(4, int))
    policy = lambda observation: 0
    return (policy, envs) if returns_envs else policy
"""


@pytest.mark.parametrize("signal", ["gap", "optimal-action"])
def test_returned_wrappers_get_no_solver_signal_in_evaluation(tmp_path, signal):
    envs = run_learner(tmp_path, RECORDING_LEARNER, signal=signal).test_env

    def has_seen_solver():
        return "belief" in envs.keys or not envs.rewards <= {0.0, -1.0}

    assert has_seen_solver()
    envs.keys.clear()
    envs.rewards.clear()
    envs.reset(seed=0)
    for _ in range(8):
        envs.step(np.zeros(4, int))
    assert not has_seen_solver()


def test_wrapper_without_base_class_is_detected(tmp_path):
    with pytest.raises(InputError, match="trained behind Recorder"):
        run_learner(tmp_path, RECORDING_LEARNER, signal="reward", returns_envs=False)


@pytest.mark.parametrize("frame_count", [0, 2])
def test_sb3_model_is_evaluated_behind_its_own_wrappers(tmp_path, frame_count):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    source = """
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

def train(make_envs, steps, seed, frame_count):
    envs = make_envs(4, "sb3")
    envs = VecFrameStack(envs, frame_count) if frame_count else envs
    return A2C("MlpPolicy", VecNormalize(envs), seed=seed).learn(steps)
"""
    outcome = run_learner(tmp_path, source, frame_count=frame_count)
    reference_env = make_sb3_env(TEST_PROBLEM, 4)
    if frame_count:
        reference_env = vec_env.VecFrameStack(reference_env, frame_count)
    reference_env = vec_env.VecNormalize(reference_env)
    reference_env.obs_rms = outcome.policy.get_env().obs_rms
    assert (
        evaluate(outcome.policy, outcome.test_env, 20).gap == evaluate(outcome.policy, reference_env, 20).gap
    )
    assert outcome.note is None


def test_learner_joins_each_run_of_users_suite_that_trains_differently(tmp_path):
    (tmp_path / "mine.py").touch()
    run = f'[[runs]]\nenv = "{RACE}"\nsteps = 10\nagents = [{{ train = "mine.py:other", name = "%s" }}]\n'
    (tmp_path / "suite.toml").write_text(
        run % "a" + run % "b" + run % "c" + "train_params = { accuracy = 0.9 }"
    )
    jobs = load_suite(tmp_path / "suite.toml", learner=f"{tmp_path / 'mine.py'}:train").jobs
    assert {job.name: job.train_params for job in jobs if job.policy == "mine.py:train"} == {
        "mine.py:train": {},
        "mine.py:train, run 3": {"accuracy": 0.9},
    }
    with pytest.raises(InputError, match="must name a function in a file"):
        load_suite(tmp_path / "suite.toml", learner="mine:train")


def test_learner_replaces_training_jobs_of_tier_by_stored_baselines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def train(make_envs, steps, seed): ...")
    original, suite = load_suite("hard"), load_suite("hard", learner="mine.py")
    tasks = {json.dumps([job.env, job.params]) for job in original.jobs}
    learner_jobs = [job for job in suite.jobs if job.settings]
    assert {job.name for job in learner_jobs} == {"mine.py:train"}
    assert {json.dumps([job.env, job.params]) for job in learner_jobs} == tasks
    assert len(learner_jobs) == len(
        {(json.dumps([job.env, job.params]), job.replicate) for job in learner_jobs}
    )
    stored = [
        json.loads(line) for line in (BASELINE_DIRECTORY / "hard.jsonl").read_text("utf-8").splitlines()
    ]
    records = Sweep(suite, tmp_path / "results").stored_run.records()
    assert (
        [record["gap"] for record in records]
        == [row["gap"] for row in stored if row["job"]["settings"]]
        != []
    )
    assert all("not trained in this run" in record["note"] for record in records)
    assert not load_suite("hard", {"episodes": 10}, "mine.py").baselines


@pytest.mark.parametrize("path", sorted(BASELINE_DIRECTORY.iterdir()), ids=lambda path: path.stem)
def test_stored_baselines_hold_every_job_of_their_suite_with_current_settings(path):
    def serialize_job(job):
        names = ("env", "params", "name", "episodes", "seed", "settings", "train_params", "replicate")
        return json.dumps([job[name] for name in names], sort_keys=True)

    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    assert all(record["status"] == "done" and "inputs" not in record for record in records)
    assert sorted(serialize_job(record["job"]) for record in records) == sorted(
        serialize_job(vars(job)) for job in load_suite(path.stem).jobs
    )


def test_checkpoint_path_takes_grid_values(tmp_path):
    (tmp_path / "mine.py").touch()
    for experts in (2, 3):
        (tmp_path / f"gru-{experts}.pt").touch()
    source = f'[[runs]]\nenv = "{RACE}"\ngrid = {{ experts = [2, 3] }}\n'
    source += 'agents = [{ agent = "mine.py:Net", checkpoints = ["gru-{experts}.pt"] }]'
    (tmp_path / "suite.toml").write_text(source)
    jobs = load_suite(tmp_path / "suite.toml").jobs
    assert [job.policy for job in jobs] == [
        f"mine.py:Net:checkpoint='gru-{experts}.pt'" for experts in (2, 3)
    ]
    (tmp_path / "suite.toml").write_text(source.replace("{experts}", "{expert}"))
    with pytest.raises(InputError, match="Did you mean 'experts'"):
        load_suite(tmp_path / "suite.toml")


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_closing_the_client_kills_its_running_cluster_job(tmp_path):
    distributed = pytest.importorskip("distributed")
    pid_path = tmp_path / "pid.txt"
    (tmp_path / "mine.py").write_text(
        "import os, time\ndef train(*arguments):\n"
        f"    print(os.getpid(), file=open({str(pid_path)!r}, 'w'), flush=True)\n"
        "    time.sleep(600)"
    )
    (tmp_path / "suite.toml").write_text(
        f'[[runs]]\nenv = "{RACE}"\nsteps = 1\nagents = [{{ train = "mine.py" }}]'
    )
    suite = load_suite(tmp_path / "suite.toml")
    job = suite.jobs[0]
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            future = client.submit(run_cluster_job, job, suite.files.pack_files(job.digests), str(tmp_path))
            wait_until(lambda: pid_path.exists() and pid_path.read_text())
            assert not future.done()
        wait_until(lambda: not psutil.pid_exists(int(pid_path.read_text())))

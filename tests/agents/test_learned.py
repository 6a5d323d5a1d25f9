import contextlib
import dataclasses
import json
import runpy

import gymnasium as gym
import numpy as np
import pytest

import coinrace
from coinrace.agents.learned import settings as learner_settings
from coinrace.agents.learned.architecture import create_card
from coinrace.agents.learned.policy import LearnedAgent
from coinrace.agents.learned.settings import resolve_settings
from coinrace.envs import problem as problem_module
from coinrace.envs.identify import identify
from coinrace.evaluation.report.tables import interval
from coinrace.evaluation.rollout import task_solutions
from coinrace.evaluation.statistics.pooling import rankings
from tests.conftest import ROOT, run_python

RAW_PARAMS = {"observation": "raw"}
HIDDEN_TASK_PARAMS = {"tasks": [{"p": 0.4, "epsilon": 0.12}, {"p": 0.6, "epsilon": 0.12}]}


def make_problem(env_id, **params):
    return identify(env_id, params)[1]


@contextlib.contextmanager
def forbid_solver(env_id):
    """Fail the test if the block requests a solution of the env, even one that was cached earlier."""
    for module in (problem_module, task_solutions):
        for value in list(vars(module).values()):
            if hasattr(value, "cache_clear"):
                value.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        # pytest.fail raises a BaseException, which no `except Exception` in the product can suppress.
        patch.setattr(type(make_problem(env_id)), "solve", lambda self: pytest.fail("the solver was called"))
        yield


@pytest.mark.parametrize(
    ("env_id", "params"), [("CoinSearchTabular-v0", {}), ("CoinSearch-v0", HIDDEN_TASK_PARAMS)]
)
def test_forbid_solver_fails_when_solution_is_already_cached(env_id, params):
    problem = make_problem(env_id, **params)
    assert all(solution.cost > 0 for solution in task_solutions.solve_tasks(problem))
    with forbid_solver(env_id), pytest.raises(pytest.fail.Exception, match="solver was called"):
        task_solutions.solve_tasks(problem)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "params"),
    [
        ("q-learning", "CoinSearchTabular-v0", {}),
        ("value-iteration", "CoinSearchTabular-v0", {}),
        ("ppo:num_envs=8,n_steps=8", "CoinSearch-v0", {"observation": "counts"}),
        ("recurrent-ppo:num_envs=8,n_steps=8", "CoinSearch-v0", HIDDEN_TASK_PARAMS),
        ("a2c:num_envs=8", "CoinSearch-v0", {}),
    ],
)
def test_train_never_calls_solver(algorithm, env_id, params):
    if ":" in algorithm:
        pytest.importorskip("stable_baselines3")
    with forbid_solver(env_id):
        policy = coinrace.train(algorithm, env_id, 0, params, steps=64, curve_points=0)
    assert any(array.any() for array in policy.arrays.values())


@pytest.mark.parametrize("algorithm", ["value-iteration", "q-learning", "sarsa"])
def test_tabular_learner_reaches_optimal_policy(algorithm):
    assert coinrace.evaluate(algorithm, "CoinSearchTabular-v0", 200).deviated == 0
    for seed in (0, 1):
        policy = coinrace.train(algorithm, "CoinSearchTabular-v0", seed, curve_points=0)
        greedy_actions = policy.arrays["q"].argmax(axis=1)
        assert coinrace.policy_cost("CoinSearchTabular-v0", greedy_actions) == pytest.approx(10.363636364)


@pytest.mark.parametrize(
    ("algorithm", "options", "expected_class"),
    [
        ("ppo", {}, learner_settings.NativePPOSettings),
        ("ppo", {"network": "mlp"}, learner_settings.PPOSettings),
        ("recurrent-ppo", {}, learner_settings.NativePPOSettings),
        ("recurrent-ppo", {"network": "lstm"}, learner_settings.PPOSettings),
        ("a2c", {}, learner_settings.A2CSettings),
        ("dqn", {}, learner_settings.DQNSettings),
        ("sarsa", {}, learner_settings.TemporalDifferenceSettings),
        ("value-iteration", {}, learner_settings.ValueIterationSettings),
    ],
)
def test_resolve_settings_returns_validated_dataclass_that_round_trips(algorithm, options, expected_class):
    problem = make_problem("ExpertRace-v0")
    settings = resolve_settings(algorithm, "ExpertRace-v0", problem, options)
    assert type(settings) is expected_class
    assert resolve_settings(algorithm, "ExpertRace-v0", problem, settings.to_dict()) == settings
    with pytest.raises(coinrace.InputError, match="gamma"):
        dataclasses.replace(settings, gamma=1.5)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options"),
    [
        ("ppo", "CoinSearch-v0", {"network": "mlp"}),
        ("a2c", "CoinSearchThreeTypes-v0", {"network": "symmetric"}),
        ("a2c", "CoinSearchThreeTypes-v0", {"network": "index"}),
        ("a2c", "CoinSearchOneHeavy-v0", {"network": "ranks"}),
        ("a2c", "ExpertRace-v0", {"network": "symmetric", "frames": 3}),
        ("a2c", "ExpertRaceAdversarial-v0", {"network": "symmetric"}),
        ("a2c", "CoinBandit-v0", {"network": "symmetric"}),
        ("dqn", "CoinSearchTabular-v0", {}),
        ("recurrent-ppo", "ExpertRace-v0", {"network": "lstm"}),
    ],
)
def test_loaded_policy_matches_sb3_model_actions(algorithm, env_id, options):
    torch = pytest.importorskip("torch")
    from coinrace.agents.learned.sb3_training import build_model

    num_envs = 32
    problem = make_problem(env_id, max_steps=7, **({"experts": 3} if "Race" in env_id else {}))
    settings = resolve_settings(algorithm, env_id, problem, options | {"num_envs": num_envs})
    card = create_card(algorithm, env_id, problem, settings, seed=0)
    model = build_model(card, settings, problem, seed=0)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    arrays = {name: tensor.numpy() for name, tensor in model.policy.state_dict().items()}
    policy = coinrace.load_policy(LearnedAgent(card, arrays).to_bytes())

    env = model.get_env()
    observations = env.reset()
    episode_starts = np.ones(num_envs, bool)
    policy_state = model_state = None
    score_ranges = []
    for _ in range(20):
        expected_actions, model_state = model.predict(
            observations, model_state, episode_starts, deterministic=True
        )
        last_frames = observations[:, -card["inputs"] :] if observations.ndim > 1 else observations
        scores, _ = policy.compute_scores(last_frames, policy_state, episode_starts)
        actions, policy_state = policy.predict(last_frames, policy_state, episode_starts)
        if policy.action_space.shape:
            np.testing.assert_allclose(actions, expected_actions, atol=1e-4)
        else:  # the same action, or one that ties with it
            rows = range(num_envs)
            np.testing.assert_allclose(scores[rows, actions], scores[rows, expected_actions], atol=1e-4)
        score_ranges.append(np.ptp(scores, axis=0 if policy.action_space.shape else 1).max())
        observations, _, episode_starts, _ = env.step(expected_actions)
    assert np.median(score_ranges) > 0.01  # all scores may tie before the first toss, but not throughout


def test_ppo_learns_without_solver_and_improves_when_resumed(tmp_path):
    pytest.importorskip("stable_baselines3")
    with forbid_solver("ExpertRace-v0"):
        policy = coinrace.train(
            "ppo", "ExpertRace-v0", steps=130_000, env_kwargs={"rounds": 99}, curve_points=0
        )
    policy.save(tmp_path / "policy.npz")
    start = coinrace.load_policy(tmp_path / "policy.npz")
    resumed = coinrace.train("ppo", "ExpertRace-v0", steps=130_000, start=start, curve_points=2)
    gap = coinrace.evaluate(policy, "ExpertRace-v0", 500).gap.mean
    resumed_gap = coinrace.evaluate(resumed, "ExpertRace-v0", 500).gap.mean
    assert resumed_gap < gap < 3  # a random policy has a gap of 12.5
    assert resumed.card["steps"] == 2 * policy.card["steps"] == resumed.card["curve"][-1]["steps"]


@pytest.mark.parametrize(
    ("env_id", "params", "max_gap"),
    [
        ("CoinSearch-v0", {}, 0.01),
        ("CoinSearch-v0", {"observation": "counts"}, 0.01),
        ("CoinSearch-v0", RAW_PARAMS, 0.12),
        ("CoinSearch-v0", HIDDEN_TASK_PARAMS, 16),
        ("CoinSearchTabular-v0", {}, 0.01),
        ("CoinSearchThreeTypes-v0", {}, 0.14),
        ("CoinSearchPrior-v0", {}, 0.45),
        ("CoinSearchOneHeavy-v0", {}, 0.01),
        ("CoinSearchOneHeavy-v0", RAW_PARAMS, 0.8),
        ("BestCoinBudget-v0", {}, 0.005),
        ("CoinBandit-v0", {}, 0.015),
        ("CoinBandit-v0", RAW_PARAMS, 0.015),
        ("ExpertRace-v0", {}, 0.01),
        ("ExpertRace-v0", RAW_PARAMS, 0.013),
        ("ExpertRacePerfect-v0", {}, 0.01),
        ("ExpertRaceMixed-v0", {}, 0.17),
        ("ExpertRaceShifting-v0", {}, 0.12),
        ("ExpertRaceAdversarial-v0", {}, 0.5),
    ],
)
def test_shipped_policy_gap_is_below_bound(env_id, params, max_gap):
    result = coinrace.evaluate("ppo", env_id, 500, env_kwargs=params)
    assert result.gap.mean < max_gap
    assert result.truncated == 0
    assert coinrace.make_agent("ppo", gym.make(env_id, **params)).card["seed"] == 0


def test_shipped_adversarial_policy_has_small_worst_case_regret():
    assert coinrace.worst_case("ppo").regret < 6  # minimax has 3.98


def test_shipped_random_race_policy_has_large_regret_against_adversary():
    name = "ppo:trained_on=ExpertRace-v0"
    assert coinrace.evaluate(name, "ExpertRace-v0", 500, env_kwargs={"experts": 2}).gap.mean < 0.1
    deterministic_result = coinrace.evaluate(name, "ExpertRaceAdversarial-v0", 20)
    stochastic_result = coinrace.evaluate(name, "ExpertRaceAdversarial-v0", 20, deterministic=False)
    assert stochastic_result.cost.mean < deterministic_result.cost.mean
    assert deterministic_result.cost.mean >= 49


def test_shipped_policy_runs_without_torch():
    code = "import sys, coinrace; sys.modules['torch'] = None\n"
    code += "print(coinrace.evaluate('ppo', 'CoinSearch-v0', 50).gap.mean)"
    assert float(run_python(code)) < 2


@pytest.mark.parametrize(
    ("env_id", "params", "expected"),
    [
        ("CoinSearch-v0", {}, ""),
        ("CoinSearch-v0", {"max_steps": 7}, ""),
        ("CoinSearchThreeTypes-v0", {}, ""),  # `priors` is a tuple in the problem, and a list in the card
        (
            "CoinSearch-v0",
            {"observation": "counts", "p": 0.3},
            "ppo was trained on CoinSearch-v0 with p=0.5, not p=0.3",
        ),
        (
            "CoinSearch-v0",
            {"p": 0.3, "delta": 0.01},
            "ppo was trained on CoinSearch-v0 with p=0.5 and delta=0.05, not p=0.3 and delta=0.01",
        ),
        (
            "ExpertRace-v0",
            {"tasks": [{"accuracy": 0.9}]},
            "ppo was trained on ExpertRace-v0 with tasks unset, not tasks=[{'accuracy': 0.9}]",
        ),
    ],
)
def test_describe_training_mismatch_names_changed_parameters(env_id, params, expected):
    problem = make_problem(env_id, **params)
    assert coinrace.make_agent("ppo", problem).describe_training_mismatch(problem) == expected


def test_describe_training_mismatch_names_other_environment():
    problem = make_problem("ExpertRaceAdversarial-v0")
    policy = coinrace.make_agent("ppo:trained_on=ExpertRace-v0", problem)
    expected = "ppo was trained on ExpertRace-v0, not ExpertRaceAdversarial-v0"
    assert policy.describe_training_mismatch(problem) == expected


def test_describe_training_mismatch_ignores_step_limit_of_training():
    policy = coinrace.train("sarsa", "CoinSearchTabular-v0", 0, {"max_steps": 9}, steps=1, curve_points=0)
    assert policy.describe_training_mismatch(make_problem("CoinSearchTabular-v0")) == ""


def test_docs_table_of_memory_suite_matches_stored_records():
    lines = (ROOT / "evaluation" / "sweeps" / "baselines" / "memory.jsonl").read_text("utf-8").splitlines()
    results_page = (ROOT / "docs" / "results.md").read_text("utf-8")
    all_rankings = rankings([json.loads(line) for line in lines])
    assert len(all_rankings) == 9
    for rows in all_rankings:
        gaps = {row["agent"]: interval(row["gap"], row["is_lower_bound"]) for row in rows}
        for network in ("gru", "transformer"):
            cells = [gaps[f"{network}, {signal}"] for signal in ("reward", "gap", "optimal action")]
            assert " | ".join([f"`{network}`", *cells]) in results_page


def test_tier_results_script_reproduces_docs_tables_and_figure(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "sys.argv", ["", str(ROOT / "evaluation" / "sweeps" / "baselines"), str(tmp_path / "tiers.png")]
    )
    script_globals = runpy.run_path(str(ROOT / "examples" / "tier_results.py"), run_name="__main__")
    tables = capsys.readouterr().out.strip().split("\n\n")
    results_page = (ROOT / "docs" / "results.md").read_text("utf-8")
    assert len(tables) == 4
    assert all(table in results_page for table in tables)
    assert (tmp_path / "tiers.png").is_file()
    for tasks in script_globals["tiers"].values():
        for rows in tasks.values():
            random_gap = next(row["gap"]["mean"] for row in rows if row["agent"] == "random")
            assert min(row["gap"]["mean"] for row in rows if row["seeds"]) < random_gap

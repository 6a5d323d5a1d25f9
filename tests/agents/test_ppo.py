import dataclasses
import random

import gymnasium as gym
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st

import coinrace
from coinrace.agents.learned.advantages import estimate_advantages
from coinrace.agents.learned.architecture import create_card
from coinrace.agents.learned.memory import CoinMemory
from coinrace.agents.learned.networks import Symmetry
from coinrace.agents.learned.settings import resolve_settings
from coinrace.agents.learned.training_task import plan_stages
from coinrace.envs.identify import identify
from tests.agents.test_learned import forbid_solver
from tests.conftest import ROOT

torch = pytest.importorskip("torch")
from coinrace.agents.learned.generic_ppo import GenericPPOTrainer  # noqa: E402
from coinrace.agents.learned.ppo import PPOTrainer, RolloutBuffer  # noqa: E402

MINIMAL_OPTIONS = {"steps": 64, "num_envs": 8, "n_steps": 8, "batch_size": 32, "curve_points": 0}


def make_trainer(algorithm, env_id, params, options):
    _, problem = identify(env_id, params)
    learner_settings = resolve_settings(algorithm, env_id, problem, options)
    card = create_card(algorithm, env_id, problem, learner_settings, seed=0)
    trainer_class = PPOTrainer if "symmetry" in card else GenericPPOTrainer
    return trainer_class(card, learner_settings, problem, seed=0)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "params", "options"),
    [
        ("ppo", "CoinSearch-v0", {}, {}),
        ("ppo", "CoinSearch-v0", {}, {"network": "symmetric", "activation": "tanh"}),
        ("ppo", "CoinSearchOneHeavy-v0", {}, {}),
        ("ppo", "BestCoin-v0", {}, {}),
        ("ppo", "ExpertRace-v0", {}, {"frames": 3}),
        ("ppo", "ExpertRaceAdversarial-v0", {}, {}),
        ("recurrent-ppo", "CoinSearch-v0", {"observation": "raw"}, {}),
        ("recurrent-ppo", "CoinSearch-v0", {"tasks": [{"p": 0.3}, {"p": 0.6}]}, {}),
        ("recurrent-ppo", "CoinSearchOneHeavy-v0", {"observation": "raw"}, {}),
        ("recurrent-ppo", "ExpertRace-v0", {"observation": "raw"}, {}),
        ("recurrent-ppo", "CoinSearch-v0", {"observation": "raw"}, {"network": "gru", "width": 8}),
        ("recurrent-ppo", "CoinSearchTabular-v0", {}, {"network": "gru", "width": 8}),
        ("recurrent-ppo", "ExpertRaceAdversarial-v0", {}, {"network": "gru", "width": 8}),
        ("recurrent-ppo", "ExpertRace-v0", {}, {"network": "transformer", "width": 6, "context": 3}),
        ("ppo", "BestCoinBudget-v0", {}, {}),
        ("recurrent-ppo", "CoinBandit-v0", {"observation": "raw"}, {}),
        ("recurrent-ppo", "CoinBandit-v0", {"tasks": [{"beta": (1, 3)}, {"beta": (3, 1)}]}, {}),
    ],
)
def test_trainer_recomputes_numpy_logprobs_in_torch(algorithm, env_id, params, options):
    trainer = make_trainer(
        algorithm, env_id, params | {"max_steps": 7}, options | {"num_envs": 16, "n_steps": 10}
    )
    for array in trainer.policy.arrays.values():
        array[...] = trainer.generator.normal(0, 0.4, array.shape)
    trainer.collect_rollout()  # so that the next rollout starts in the middle of its episodes
    rollout = RolloutBuffer(*(torch.from_numpy(np.array(array)) for array in trainer.collect_rollout()))
    logprobs, _ = trainer.evaluate_actions(trainer.recompute_outputs(rollout)[0], rollout.actions.flatten())
    assert rollout.episode_starts.any()
    assert rollout.logprobs.std() > 0.01
    np.testing.assert_allclose(logprobs.detach(), rollout.logprobs.flatten(), atol=1e-4)
    assert coinrace.load_policy(trainer.policy.to_bytes()).arrays.keys() == trainer.policy.arrays.keys()


@settings(max_examples=50)
@given(st.integers(0, 2**32), st.floats(0, 1), st.floats(0, 1))
def test_estimate_advantages_equals_discounted_sum_of_td_errors(seed, gamma, gae_lambda):
    generator = np.random.default_rng(seed)
    rewards = generator.normal(size=(9, 1))
    values = generator.normal(size=(10, 1))
    outcomes = generator.integers(6, size=(9, 1))
    terminated = outcomes == 0
    truncated = outcomes == 1
    expected = np.zeros((9, 1))
    for start_step in range(9):
        for step in range(start_step, 9):
            if not truncated[step]:
                td_error = rewards[step] + gamma * values[step + 1] * ~terminated[step] - values[step]
                expected[start_step] += (gamma * gae_lambda) ** (step - start_step) * td_error
            if terminated[step] or truncated[step]:
                break
    advantages = estimate_advantages(rewards, values, terminated, truncated, gamma, gae_lambda)
    np.testing.assert_allclose(advantages, expected, atol=1e-12)


def test_coin_memory_decodes_raw_observation_from_counts():
    counts_env = gym.make("CoinSearch-v0", observation="counts", delta=1e-9)
    raw_env = gym.make("CoinSearch-v0", observation="raw", delta=1e-9)
    memory = CoinMemory(Symmetry(4, 2, 1, "slots"), unit_count=2, output_count=5, reads_counts=True)
    previous_counts, _ = counts_env.reset(seed=0)
    raw_env.reset(seed=0)
    unchanged_count = 0
    for action in np.random.default_rng(0).integers(5, size=300):
        counts = counts_env.step(action)[0]
        raw_observation = raw_env.step(action)[0]
        decoded = np.concatenate(memory.decode_last_toss(np, counts[:, None], previous_counts[:, None]))[:, 0]
        has_changed = (counts != previous_counts).any()
        unchanged_count += not has_changed
        assert decoded.tolist() == (raw_observation * has_changed).tolist()
        previous_counts = counts
    assert 0 < unchanged_count < 50


def test_bandit_memory_changes_only_for_tossed_coin_and_is_cleared_by_first_observation():
    env = gym.make("CoinBandit-v0", observation="raw")
    policy = coinrace.make_agent("ppo", env)
    _, initial_state = policy.predict(env.reset(seed=0)[0])
    state = initial_state
    for action in (3, 0, 4, 3):
        previous_state = state
        _, state = policy.predict(env.step(action)[0], state)
        assert np.flatnonzero((state != previous_state).reshape(-1, 5).any(axis=0)).tolist() == [action]
    np.testing.assert_array_equal(policy.predict(env.reset()[0], state)[1], initial_state)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "params", "message"),
    [
        ("ppo:network=symmetric", "CoinBandit-v0", {"observation": "raw"}, "does not read a toss's outcome"),
        ("ppo:network=index", "CoinBandit-v0", {}, "is for the searches"),
        ("ppo:critic=memory", "CoinBandit-v0", {}, "critic=memory needs"),
        ("recurrent-ppo:critic=memory", "ExpertRace-v0", {}, "critic=memory needs"),
    ],
)
def test_train_rejects_network_or_critic_that_does_not_fit(algorithm, env_id, params, message):
    with pytest.raises(coinrace.InputError, match=message):
        coinrace.train(algorithm, env_id, 0, params)


def test_recurrent_ppo_learns_raw_race_without_solver():
    params = {"observation": "raw"}
    with forbid_solver("ExpertRace-v0"):
        policy = coinrace.train("recurrent-ppo", "ExpertRace-v0", 0, params, steps=400_000, curve_points=0)
    result = coinrace.evaluate(policy, "ExpertRace-v0", 300, env_kwargs=params)
    assert result.gap.mean < 1  # an unweighted vote has a gap of 8
    assert policy.card["steps"] == 63 * 6400  # whole rollouts


@pytest.mark.parametrize("algorithm", ["ppo", "ppo:network=mlp"])
def test_train_is_reproducible_and_restores_global_generators(algorithm):
    def seed_generators():
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)

    def sample_global_state():
        return random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()

    def train_arrays(seed):
        return coinrace.train(algorithm, "CoinSearch-v0", seed, **MINIMAL_OPTIONS).arrays

    seed_generators()
    expected_state = sample_global_state()
    seed_generators()
    arrays = train_arrays(seed=0)
    assert sample_global_state() == expected_state
    np.testing.assert_equal(train_arrays(seed=0), arrays)
    assert not all(np.array_equal(array, arrays[name]) for name, array in train_arrays(seed=1).items())


def test_saved_policy_keeps_deterministic_setting_and_critic_note():
    params = {"observation": "raw", "max_steps": 50}
    trained = coinrace.train(
        "recurrent-ppo:deterministic=false", "CoinSearch-v0", 0, params, **MINIMAL_OPTIONS
    )
    policy = coinrace.load_policy(trained.to_bytes())
    default_gap, stochastic_gap, deterministic_gap = (
        coinrace.evaluate(policy, "CoinSearch-v0", 20, 0, params, deterministic=deterministic).gap.mean
        for deterministic in (None, False, True)
    )
    assert default_gap == stochastic_gap != deterministic_gap
    assert "critic" in policy.card["note"]


def test_train_keeps_network_of_format_1_policy_when_resumed():
    start = coinrace.load_policy(ROOT / "tests" / "fixtures" / "policy-format-1.npz")
    resumed = coinrace.train("ppo", "CoinSearch-v0", start=start, learning_rate=0.0, **MINIMAL_OPTIONS)
    observations = np.random.default_rng(0).uniform(-1, 1, (20, 4))
    expected_scores, _ = start.compute_scores(observations, None, None)
    np.testing.assert_array_equal(resumed.compute_scores(observations, None, None)[0], expected_scores)


def test_train_names_mismatched_array_when_resumed_with_other_width():
    start = coinrace.make_agent("ppo", "CoinSearch-v0")
    with pytest.raises(coinrace.InputError, match=r"actor.own has shape \(1, 16\) .* expected \(1, 8\)"):
        coinrace.train("ppo", "CoinSearch-v0", start=start, width=8, **MINIMAL_OPTIONS)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "expected_message"),
    [
        ("ppo:network=memory", "CoinSearch-v0", "network"),
        ("recurrent-ppo:network=memory", "CoinSearch-v0", "raw"),
        ("recurrent-ppo:network=memory", "ExpertRaceAdversarial-v0", "use network=lstm"),
        ("ppo:network=mlp,critic=evidence", "CoinSearch-v0", "critic"),
        ("ppo:critic=evidence", "ExpertRace-v0", "critic=observation"),
        ("recurrent-ppo:network=gru,critic=evidence", "CoinSearch-v0", "critic"),
        ("recurrent-ppo:network=gru,context=8", "CoinSearch-v0", "context"),
        ("dagger:network=transformer,context=5000", "CoinSearch-v0", "context"),
        ("dagger:reward=gap", "CoinSearch-v0", "reward"),
        ("dagger", "BestCoin-v0", "no gap"),
        ("ppo:reward=gap", "BestCoin-v0", "needs a known optimum"),
        ("ppo:reward=gap,opponent=varied", "ExpertRaceAdversarial-v0", "opponent=plain"),
        ("ppo:gamma=1", "CoinSearch-v0", "reward=cost"),
        ("ppo:gae_lambda=2", "CoinSearch-v0", "gae_lambda"),
        ("ppo:episode_limit=None", "CoinSearch-v0", "episode_limit"),
        ("ppo:deterministic=1", "CoinSearch-v0", "deterministic must be a bool"),
        ("ppo:reward=regret", "CoinSearch-v0", "finish"),
        ("ppo:reward=finish,gamma=0.9", "ExpertRace-v0", "race"),
    ],
)
def test_train_rejects_invalid_settings(algorithm, env_id, expected_message):
    with pytest.raises(coinrace.InputError, match=expected_message):
        coinrace.train(algorithm, env_id, **MINIMAL_OPTIONS)


def test_train_rejects_wrapped_env_and_names_wrapper():
    env = gym.wrappers.NormalizeObservation(gym.make("CoinSearch-v0"))
    with pytest.raises(coinrace.InputError, match="NormalizeObservation"):
        coinrace.train("ppo", env, **MINIMAL_OPTIONS)


def test_train_command_reports_top_two_baseline_for_best_coin(command):
    record = command("train", "ppo", "BestCoin-v0", "--steps", 1, "--episodes", 20, "--json").json
    assert record["truncated"]["mean"] == 0
    assert [baseline["agent"] for baseline in record["beside"]] == ["top-two"]


def test_collect_rollout_clips_values_at_terminal_reward():
    """Otherwise the step that ends a search would have a negative advantage."""
    trainer = make_trainer("ppo", "CoinSearch-v0", {"delta": 0.8}, {})
    trainer.policy.arrays["critic.whole_bias"][:] = 100
    rollout = trainer.collect_rollout()
    is_last_step = rollout.episode_starts[1:]
    assert is_last_step.any()
    assert rollout.advantages[:-1][is_last_step].min() >= 0


def test_train_resumes_search_at_low_learning_rate_unless_overridden():
    start = coinrace.make_agent("ppo", "CoinSearch-v0")
    resumed = coinrace.train("ppo", "CoinSearch-v0", start=start, steps=200_000, curve_points=0)
    assert resumed.card["settings"]["learning_rate"] == 3e-4
    assert coinrace.evaluate(resumed, "CoinSearch-v0", 100).deviated == 0
    overridden = coinrace.train("ppo", "CoinSearch-v0", start=start, learning_rate=0.01, **MINIMAL_OPTIONS)
    assert overridden.card["settings"]["learning_rate"] == 0.01


@pytest.mark.parametrize("algorithm", ["ppo", "ppo:network=mlp", "dagger"])
def test_train_starts_curve_with_untrained_policy(algorithm):
    options = MINIMAL_OPTIONS | {"curve_points": 1}
    trained = coinrace.train(algorithm, "ExpertRace-v0", **options)
    untrained = coinrace.train(algorithm, "ExpertRace-v0", learning_rate=0.0, **options)
    assert [point["steps"] for point in trained.card["curve"]] == [0, 64]
    assert trained.card["curve"][0]["gap"] == untrained.card["curve"][1]["gap"]


def test_train_does_not_depend_on_blas_thread_count():
    """The default batch is large enough for OpenBLAS to divide its matrix products among threads."""
    arrays = []
    for thread_count in (1, 2):
        with threadpoolctl.threadpool_limits(thread_count, "blas"):
            policy = coinrace.train(
                "recurrent-ppo", "CoinSearch-v0", 0, {"observation": "raw"}, steps=30_000, curve_points=0
            )
        arrays.append(policy.arrays)
    np.testing.assert_equal(*arrays)


def test_evaluate_runs_learned_agent_on_one_blas_thread_and_restores_count():
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    numpy_blas = next(library for library in blas.lib_controllers if "numpy" in library.filepath)
    thread_counts = set()
    with blas.limit(limits=2):
        coinrace.evaluate(
            "ppo", "ExpertRace-v0", 4, progress=lambda _: thread_counts.add(numpy_blas.num_threads)
        )
        assert numpy_blas.num_threads == 2
    assert thread_counts == {1}


def test_train_uses_curriculum_in_long_search_and_resumes_in_short_search():
    start = coinrace.train("ppo", "CoinSearch-v0", 0, {"epsilon": 0.05}, **MINIMAL_OPTIONS)
    resumed = coinrace.train("ppo", "CoinSearch-v0", start=start, **MINIMAL_OPTIONS)
    assert start.card["settings"]["one_slot"]
    assert "one_slot" not in resumed.card["settings"]


@pytest.mark.parametrize(("min_finishes", "is_actor_updated"), [(1, True), (10**6, False)])
def test_run_updates_changes_actor_only_if_enough_searches_finish(min_finishes, is_actor_updated):
    trainer = make_trainer("ppo", "CoinSearch-v0", {"delta": 0.8}, {})
    trainer.settings = dataclasses.replace(trainer.settings, min_finishes=min_finishes)
    initial_arrays = {name: array.copy() for name, array in trainer.policy.arrays.items()}
    list(trainer.run_updates(10_000))
    assert (trainer.policy.arrays["actor.own"] != initial_arrays["actor.own"]).any() == is_actor_updated
    assert (trainer.policy.arrays["critic.own"] != initial_arrays["critic.own"]).any()


@pytest.mark.parametrize("epsilon", [0.05, 0.04, 0.02])
def test_plan_stages_begins_with_short_search_however_long_the_real_one(epsilon):
    _, problem = identify("CoinSearch-v0", {"epsilon": epsilon, "alpha": 0.025})
    stages = plan_stages(problem, resolve_settings("ppo", "CoinSearch-v0", problem, {}))
    evidence_per_head = np.log((0.5 + epsilon) / (0.5 - epsilon))
    assert stages[0].problem.blueprint().rules.threshold <= 4 * evidence_per_head
    assert [stage.settings.min_finishes for stage in stages] == [None, 4, 4]

"""The gap as a reward, the gap of every action, the belief, and the trace of an evaluation."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import coinrace

RACE = "ExpertRace-v0"
SEARCH = "CoinSearch-v0"


@pytest.mark.parametrize("env_id", [SEARCH, RACE, "ExpertRaceAdversarial-v0"])
def test_action_gaps_equal_the_gap_of_taking_each_action(env_id):
    env = coinrace.GapInfo(gym.make(env_id))
    actions = np.linspace(-1, 1, 21) if env.action_space.shape else range(env.action_space.n)
    _, info = env.reset(seed=0)
    for step in range(4):
        expected = [copy.deepcopy(env).step(action)[4]["gap"] for action in actions]
        assert info["action_gaps"] == pytest.approx(expected, abs=1e-6)
        info = env.step(actions[step % 2])[4]
    assert max(expected) > 0


def test_belief_is_the_posterior_given_the_observations():
    search = coinrace.GapInfo(gym.make(SEARCH, observation="counts"))
    race = coinrace.GapInfo(gym.make(RACE, observation="raw"))
    search.reset(seed=0)
    race.reset(seed=0)
    mistakes = np.zeros(8)
    for action in (0, 0, 1, 0, 1):
        belief = search.step(action)[4]["belief"]
        observation, _, _, _, info = race.step(action)
        mistakes += observation[8:]
    coins = search.unwrapped.arrays.items[0]
    odds = 0.1 / 0.9 * 1.5 ** (coins["heads"] - coins["tails"])
    assert belief == pytest.approx(odds / (1 + odds))
    assert info["belief"] == pytest.approx(0.5**mistakes / (0.5**mistakes).sum())


def test_gap_reward_is_minus_the_gap_on_every_interface():
    actions = np.random.default_rng(0).integers(2, size=(12, 3))
    reference = coinrace.GapInfo(gym.make_vec(RACE, 3, rounds=5, autoreset_mode="SameStep"))
    vector = coinrace.GapReward(gym.make_vec(RACE, 3, rounds=5, autoreset_mode="SameStep"))
    single = coinrace.GapReward(gym.make(RACE, rounds=5))
    for env in (reference, vector, single):
        env.reset(seed=0)
    expected = np.array([-reference.step(row)[4]["gap"] for row in actions])
    assert expected.min() < 0 and np.array_equal([vector.step(row)[1] for row in actions], expected)
    assert [single.step(action)[1] for action in actions[:5, 0]] == expected[:5, 0].tolist()
    assert coinrace.evaluate("optimal", single, 3).gap.mean == 0
    pytest.importorskip("stable_baselines3")
    sb3_env = coinrace.make_sb3_env(RACE, 3, seed=0, reward="gap", rounds=5)
    sb3_env.reset()
    assert np.array([sb3_env.step(row)[1] for row in actions]) == pytest.approx(expected, abs=1e-6)


def test_dataset_stores_action_gaps(tmp_path):
    coinrace.collect("random", RACE, 3).save(tmp_path / "data.npz")
    data = coinrace.Dataset.load(tmp_path / "data.npz")
    assert data.action_gaps[np.arange(300), data.actions] == pytest.approx(data.gaps, abs=1e-6)
    assert data.action_gaps[np.arange(300), data.optimal_actions].max() == 0


def test_trace_and_loss_map_are_the_same_behind_wrappers():
    def policy(observation):
        return observation.argmax() if observation.max() >= -0.1 else 4

    options = {"episodes": 6, "record": True, "map_losses": True}
    bare = coinrace.evaluate(policy, SEARCH, **options)
    env = gym.wrappers.TransformObservation(gym.make(SEARCH), np.negative, None)
    wrapped = coinrace.evaluate(lambda observation: policy(-observation), env, **options)
    assert (
        np.array_equal(wrapped.trace.observations, bare.trace.observations) and wrapped.losses == bare.losses
    )
    assert bare.trace.actions.tolist() == list(map(policy, bare.trace.observations))
    assert np.bincount(bare.trace.episode, bare.trace.gaps) == pytest.approx(bare.per_episode["gap"])


def test_gap_reward_of_threaded_batch_equals_small_batch_and_ignores_refused_step():
    """16,384 envs use the specialized loop, on every core. A race's judge would remember a repeated step."""
    large_envs, small_envs = (coinrace.GapReward(gym.make_vec(RACE, count)) for count in (16_384, 3))
    large_envs.reset(seed=[None] * 16_381 + [1, 2, 3])
    small_envs.reset(seed=[1, 2, 3])
    generator = np.random.default_rng(0)
    reward_sum = 0.0
    for actions in generator.integers(2, size=(10, 16_384)):
        with pytest.raises(coinrace.InputError, match="not 2"):
            large_envs.step(np.append(2, actions[1:]))
        expected_rewards = small_envs.step(actions[-3:])[1]
        assert large_envs.step(actions)[1][-3:] == pytest.approx(expected_rewards, abs=1e-12)
        reward_sum += expected_rewards.sum()
    assert reward_sum < 0


def test_plot_losses_sums_to_the_gap():
    result = coinrace.evaluate("random", RACE, 20, map_losses=True)
    (mesh,) = result.plot_losses().axes[0].collections
    assert mesh.get_array().sum() == pytest.approx(result.gap.mean, abs=1e-4)
    with pytest.raises(coinrace.InputError, match="map_losses=True"):
        coinrace.evaluate("random", RACE, 2).plot_losses()


def test_gap_by_step_sums_to_the_gap():
    for options in ({"record": True}, {"map_losses": True}):
        result = coinrace.evaluate("random", RACE, 20, **options)
        assert result.plot_gap_by_step().axes[0].lines[0].get_ydata().sum() == pytest.approx(result.gap.mean)
    with pytest.raises(coinrace.InputError, match="record=True"):
        coinrace.evaluate("random", RACE, 2).plot_gap_by_step()

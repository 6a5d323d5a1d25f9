import numpy as np
import pytest

import coinrace
from coinrace.agents.learned.generic_networks import GRU, HEAD_COUNT, LAYER_COUNT, Transformer
from coinrace.agents.learned.settings import resolve_settings
from tests.agents.test_learned import RAW_PARAMS, forbid_solver, make_problem

torch = pytest.importorskip("torch")

MINIMAL_OPTIONS = {"steps": 64, "num_envs": 8, "n_steps": 8, "width": 8, "curve_points": 0}


def sample_weights(encoder, generator):
    return {name: generator.normal(0, 0.5, shape) for name, shape in encoder.get_shapes().items()}


def test_gru_matches_torch_gru():
    generator = np.random.default_rng(0)
    encoder = GRU(input_size=3, width=5)
    weights = sample_weights(encoder, generator)
    reference = torch.nn.GRU(3, 5).double()
    parameters = {"bias_hh_l0": torch.zeros(15)}
    for name, suffix in {"weight_ih_l0": "input", "weight_hh_l0": "hidden", "bias_ih_l0": "bias"}.items():
        parameters[name] = torch.tensor(
            np.hstack([weights[f"gate_{suffix}"], weights[f"candidate_{suffix}"]]).T
        )
    reference.load_state_dict(parameters)
    inputs = generator.normal(size=(9, 2, 3))
    starts = np.zeros((9, 2), bool)
    starts[4] = True
    features, _ = encoder.encode(np, weights, inputs, starts, np.zeros((2, 5)))
    expected = torch.cat([reference(torch.tensor(episode))[0] for episode in np.split(inputs, [4])])
    np.testing.assert_allclose(features, expected.detach(), atol=1e-12)


def encode_episode_slowly(encoder, weights, inputs):
    def normalize(rows):
        return rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True) + 1e-5)

    hidden = inputs @ weights["embedding"] + weights["embedding_bias"]
    for layer in range(LAYER_COUNT):
        queries = np.split(normalize(hidden) @ weights[f"query_{layer}"], HEAD_COUNT, axis=1)
        keys, values = np.split(normalize(hidden) @ weights[f"key_value_{layer}"], 2, axis=1)
        biases = np.split(weights[f"distance_bias_{layer}"], HEAD_COUNT)
        for step in range(len(inputs)):
            window = np.arange(max(0, step - encoder.context), step + 1)
            heads = []
            for query, bias in zip(queries, biases):
                attention = np.exp(keys[window] @ query[step] / encoder.head_size**0.5 + bias[step - window])
                heads.append(attention @ values[window] / attention.sum())
            hidden[step] += np.concatenate(heads) @ weights[f"projection_{layer}"]
        expanded = normalize(hidden) @ weights[f"expansion_{layer}"] + weights[f"expansion_bias_{layer}"]
        hidden += np.maximum(expanded, 0) @ weights[f"contraction_{layer}"]
    return normalize(hidden)


@pytest.mark.parametrize("chunk_count", [1, 3, 12])
def test_transformer_with_cache_matches_attention_within_each_episode(chunk_count):
    generator = np.random.default_rng(0)
    encoder = Transformer(input_size=3, width=7, context=3)
    weights = sample_weights(encoder, generator)
    inputs = generator.normal(size=(12, 2, 3))
    starts = np.zeros((12, 2), bool)
    starts[[2, 9, 4], [0, 0, 1]] = True
    state = np.zeros((2, encoder.state_size))
    chunks = []
    for chunk_inputs, chunk_starts in zip(np.split(inputs, chunk_count), np.split(starts, chunk_count)):
        features, state = encoder.encode(np, weights, chunk_inputs, chunk_starts, state)
        chunks.append(features)
    for env_index in range(2):
        episodes = np.split(inputs[:, env_index], np.flatnonzero(starts[:, env_index]))
        expected = np.concatenate([encode_episode_slowly(encoder, weights, episode) for episode in episodes])
        np.testing.assert_allclose(np.concatenate(chunks)[:, env_index], expected, atol=1e-10)


@pytest.mark.parametrize("network", ["gru", "transformer"])
def test_generic_ppo_trains_without_solver_and_has_no_note(network):
    with forbid_solver("CoinSearch-v0"):
        policy = coinrace.train(
            "recurrent-ppo", "CoinSearch-v0", 0, RAW_PARAMS, network=network, **MINIMAL_OPTIONS
        )
    assert "note" not in policy.card


@pytest.mark.parametrize(("env_id", "expected_gamma"), [("CoinSearch-v0", 0), ("CoinSearchPrior-v0", 0.99)])
def test_gap_reward_is_discounted_only_if_gap_is_inexact(env_id, expected_gamma):
    problem = make_problem(env_id)
    assert resolve_settings("ppo", env_id, problem, {"reward": "gap"}).gamma == expected_gamma
    assert resolve_settings("ppo", env_id, problem, {"reward": "gap", "gamma": 0.5}).gamma == 0.5


@pytest.mark.parametrize(
    "algorithm",
    [
        "dagger",
        "dagger:network=transformer,context=4",
        "recurrent-ppo:network=gru,reward=gap",
        "ppo:reward=gap",
    ],
)
def test_solver_signal_teaches_tabular_search_and_is_noted(algorithm):
    """With gamma=0 the env's own reward is the same for all actions, so only the solver's signal can teach."""
    options = {
        "steps": 8192,
        "num_envs": 32,
        "n_steps": 8,
        "batch_size": 256,
        "width": 16,
        "learning_rate": 0.02,
        "curve_points": 0,
    }
    trained = coinrace.train(algorithm, "CoinSearchTabular-v0", **options)
    policy = coinrace.load_policy(trained.to_bytes())
    result = coinrace.evaluate(policy, "CoinSearchTabular-v0", 50)
    assert result.gap.mean < 1  # random has a gap of 37
    assert "solver" in policy.card["note"] and "solver" in result.note


def test_dagger_resumes_from_saved_weights_with_stakes():
    start = coinrace.train("dagger", "ExpertRaceAdversarial-v0", **MINIMAL_OPTIONS)
    resumed = coinrace.train(
        "dagger", "ExpertRaceAdversarial-v0", start=start, learning_rate=0.0, curve_points=0
    )
    np.testing.assert_equal(resumed.arrays, start.arrays)
    assert resumed.card["steps"] == 128
    with pytest.raises(coinrace.InputError, match="has network=gru, not transformer"):
        coinrace.train("dagger:network=transformer", "ExpertRaceAdversarial-v0", start=start)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [("ppo:network=gru", "by recurrent-ppo or dagger"), ("dagger:network=transformer,context=0", "4,096")],
)
def test_train_names_valid_choice_for_invalid_network_option(algorithm, message):
    with pytest.raises(coinrace.InputError, match=message):
        coinrace.train(algorithm, "ExpertRace-v0")


def test_train_keeps_solver_note_and_restores_discount_when_resumed_on_rewards():
    start = coinrace.train("ppo:reward=gap", "CoinSearch-v0", **MINIMAL_OPTIONS)
    resumed = coinrace.train("ppo:reward=finish", "CoinSearch-v0", start=start, curve_points=0)
    assert resumed.card["note"] == start.card["note"]
    assert resumed.card["settings"]["gamma"] > 0.99

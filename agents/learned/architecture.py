"""Fits a network to an environment: the card of a new policy, its parameter shapes and its initial weights."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from coinrace.agents.learned.card import PolicyCard
from coinrace.agents.learned.generic_networks import GENERIC_NETWORKS, build_encoder, get_head_shapes
from coinrace.agents.learned.memory import build_memory_network
from coinrace.agents.learned.networks import (
    Head,
    Shapes,
    Symmetry,
    add_fourier_features,
    get_deep_set_shapes,
)
from coinrace.agents.learned.settings import (
    ActorCriticSettings,
    DaggerSettings,
    GenericPPOSettings,
    LearnerSettings,
    NativePPOSettings,
    NetworkSettings,
)
from coinrace.agents.learned.teacher import GAP_NOTE, OPTIMAL_ACTION_NOTE
from coinrace.envs.checks import InputError, check_int
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array
lazy from coinrace.envs.bandits.base import BanditProblem
lazy from coinrace.envs.coins.best_coin import BestCoin
lazy from coinrace.envs.coins.coin_observations import HEADER_SIZE
lazy from coinrace.envs.coins.supply import Target
lazy from coinrace.envs.race.base import RaceProblem

MAX_SEED = 2**64


def create_card(
    algorithm: str,
    env_id: str,
    problem: Problem,
    settings: LearnerSettings,
    seed: int,
    start_card: PolicyCard | None = None,
) -> PolicyCard:
    """Describe a policy that is about to be trained.

    Args:
        algorithm: The learner's name.
        env_id: The id of the training environment.
        problem: The parameters of the training environment.
        settings: The learner's settings.
        seed: The user's training seed.
        start_card: The card of the policy that training resumes from, if any.

    Returns:
        A complete card. Training updates only its `steps` and `curve`.

    Raises:
        InputError: If `seed` is out of range, or the network or the critic does not fit the environment.
    """
    observation_space = problem.observation_space()
    action_space = problem.action_space()
    if isinstance(observation_space, spaces.Discrete):
        input_size = int(observation_space.n)
    else:
        input_size = (observation_space.shape or (1,))[0]
    card = PolicyCard(
        algorithm=algorithm,
        env=env_id,
        params=problem.get_params(),
        settings=settings.to_dict(),
        seed=check_int("seed", seed, 0, MAX_SEED),
        steps=start_card["steps"] if start_card else 0,
        curve=list(start_card["curve"]) if start_card else [],
        network="table",
        discrete=isinstance(observation_space, spaces.Discrete),
        inputs=input_size,
        outputs=int(action_space.n) if isinstance(action_space, spaces.Discrete) else 1,
        frames=settings.frame_count if isinstance(settings, NetworkSettings) else 1,
    )
    match settings:
        case GenericPPOSettings() | DaggerSettings():
            card["network"] = "gru" if settings.network == "gru" else "transformer"
        case ActorCriticSettings(network="mlp"):
            card["network"] = "mlp"
        case ActorCriticSettings(network="lstm"):
            card["network"] = "lstm"
        case ActorCriticSettings():
            card["network"] = "memory" if settings.network == "memory" else "symmetric"
            symmetry = _infer_symmetry(problem, card, settings.network, start_card)
            if isinstance(settings, NativePPOSettings):
                if settings.network == "memory" and settings.memory is None:
                    raise InputError(f"network=memory has no settings for {env_id}: use network=lstm")
                symmetry = symmetry._replace(activation=settings.activation)
            card["symmetry"] = list(symmetry)
        case NetworkSettings():
            card["network"] = "q-network"
    critic = card["settings"].get("critic")
    if critic == "evidence" and not isinstance(problem.blueprint().rules, Target):
        raise InputError("critic=evidence needs a search for a heavy or good coin: use critic=observation")
    if critic == "memory" and not (card["network"] == "memory" and isinstance(problem, BanditProblem)):
        raise InputError("critic=memory needs network=memory on a bandit: use critic=observation")
    if notes := _list_training_notes(card, problem, start_card):
        card["note"] = "; ".join(notes)
    return card


def _list_training_notes(card: PolicyCard, problem: Problem, start_card: PolicyCard | None) -> list[str]:
    """List the privileged information that the training uses, or that an earlier training of the weights used."""
    notes = start_card["note"].split("; ") if start_card and "note" in start_card else []
    if card["settings"].get("critic") == "evidence" and problem.observation != "evidence":
        notes.append("in training, its critic saw the coins' evidence, which its actor was not shown")
    if card["settings"].get("reward") == "gap":
        notes.append(GAP_NOTE)
    if card["algorithm"] == "dagger":
        notes.append(OPTIMAL_ACTION_NOTE)
    return list(dict.fromkeys(notes))


def _infer_symmetry(
    problem: Problem, card: PolicyCard, network: str, start_card: PolicyCard | None
) -> Symmetry:
    item_count = len(problem.blueprint().items)
    frame_count = card["frames"]
    is_raw = problem.observation == "raw"
    if isinstance(problem, RaceProblem) and not problem.has_presence_flags:
        return Symmetry(item_count, 2 if is_raw else 4, frame_count, "vote")
    if isinstance(problem, BestCoin) and network != "memory":
        return Symmetry(item_count, 1 if is_raw else 2, frame_count, "name", offset=HEADER_SIZE)
    if isinstance(problem, BanditProblem):
        if is_raw and network != "memory":
            raise InputError(
                f"network={network} does not read a toss's outcome in observation='raw': use network=mlp"
            )
        if network in ("index", "ranks"):
            raise InputError(f"network={network} is for the searches: use network=symmetric")
        return Symmetry(item_count, 1 if is_raw else 2, frame_count, "slots", offset=HEADER_SIZE)
    if card["discrete"] or card["outputs"] not in (item_count, item_count + 1):
        fallback = "lstm" if network == "memory" else "mlp"
        raise InputError(f"network={network} needs one action per coin, or a race: use network={fallback}")
    if network == "memory" and problem.observation not in ("raw", "counts"):
        raise InputError(
            f"network=memory needs observation='raw' or 'counts'; got observation={problem.observation!r}. "
            "Change the observation, or use network=lstm"
        )
    head: Head = "slots"
    if network == "ranks":
        head = "ranks"
    elif network == "index":
        head = "fresh"
        # Resumed training keeps the saved head, which is `index` in early files.
        if start_card and "symmetry" in start_card and start_card["settings"]["network"] == network:
            head = Symmetry(*start_card["symmetry"]).head
    column_count = 1 if is_raw else card["inputs"] // item_count
    # Large toss counts are rare in training, and a network that extrapolates to them may never drop the coin.
    has_toss_counts = head == "fresh" and problem.observation == "evidence" and column_count == 2
    return Symmetry(
        item_count, column_count, frame_count, head, feature_limit=2.0 if has_toss_counts else 0.0
    )


def get_actor_shapes(card: PolicyCard) -> Shapes:
    """Return the parameter shapes of an actor that the native loops train.

    Args:
        card: The card of a policy whose `network` is `symmetric`, `memory`, `gru` or `transformer`.

    Returns:
        The shape of each parameter, by name.
    """
    width = card["settings"]["width"]
    if card["network"] in GENERIC_NETWORKS:
        return build_encoder(card).get_shapes() | get_head_shapes(width, card["outputs"])
    if card["network"] == "memory":
        return build_memory_network(card).get_shapes(width)
    symmetry = Symmetry(*card["symmetry"])
    inputs = np.zeros((card["frames"] * card["inputs"], 1), np.float32)
    item_features, shared_features = symmetry.split_features(inputs)
    if symmetry.head == "ranks":
        feature_count = add_fourier_features(np, item_features).size
        return get_deep_set_shapes(feature_count, len(shared_features), width, symmetry.item_count)
    score_count = 2 if symmetry.head == "name" else 1
    return get_deep_set_shapes(len(item_features), len(shared_features), width, score_count)


def initialize_weights(
    shapes: Shapes, generator: np.random.Generator, output_gain: float
) -> dict[str, Array]:
    """Sample each weight matrix from a normal distribution with variance gain² / fan-in.

    Args:
        shapes: The shape of each parameter, by name.
        generator: The source of randomness.
        output_gain: The gain of the output layers. A small gain makes the initial policy nearly uniform.

    Returns:
        A float32 array for each parameter.
    """
    gains = {
        "own": 3.0,
        "item_score": output_gain,
        "whole_score": output_gain,
        "output": output_gain,
        "gate_hidden": 0.5,
        "candidate_hidden": 0.5,
        "feedback": 0.0,
        "log_weight": 0.1,
    }
    weights = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            std = gains.get(name, 1.0) / max(shape[0], 1) ** 0.5
        else:
            std = 0.5 if name == "first_bias" else 0.0
        weights[name] = generator.normal(0, std, shape).astype(np.float32)
    if "cell" in shapes:  # each unit starts as a leaky counter, with a time constant of 20 to 1,000 steps
        unit_count = len(weights["keep_bias"])
        weights["keep_bias"][:] = generator.permutation(np.linspace(1.5, 3.5, unit_count))
        weights["cell"][:, :unit_count] = 0
    if "gate_bias" in shapes:  # the GRU's update gates start with time constants of 2 to 150 steps
        unit_count = len(weights["candidate_bias"])
        weights["gate_bias"][unit_count:] = np.linspace(0, 5, unit_count)
    return weights


def check_saved_shapes(saved_arrays: Mapping[str, Array], expected_shapes: Shapes) -> None:
    """Check that training can resume from a saved policy.

    Args:
        saved_arrays: The saved policy's arrays.
        expected_shapes: The shape of each array to restore, by name.

    Raises:
        InputError: If an array is missing or has another shape.
    """
    for name, expected_shape in expected_shapes.items():
        if name not in saved_arrays:
            mismatch = f"the saved policy has no array {name}"
        elif saved_arrays[name].shape != expected_shape:
            mismatch = (
                f"{name} has shape {saved_arrays[name].shape} in the saved policy; expected {expected_shape}"
            )
        else:
            continue
        raise InputError(f"{mismatch}. Keep its environment's sizes, and its network, width and frames")

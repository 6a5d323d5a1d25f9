"""The `.npz` format of a saved policy: encoding, decoding, and validation of the card and the arrays."""

import functools
import io
import json
import reprlib
from collections.abc import Mapping
from types import NoneType
from typing import Any, Literal, TypeAliasType, cast, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from coinrace.agents.learned.architecture import MAX_SEED, get_actor_shapes
from coinrace.agents.learned.card import PolicyCard
from coinrace.agents.learned.critic import get_critic_shapes
from coinrace.agents.learned.generic_networks import GENERIC_NETWORKS
from coinrace.agents.learned.networks import Shapes, Symmetry
from coinrace.agents.learned.sb3_networks import get_linear_shapes, get_lstm_shapes, get_mlp_shapes
from coinrace.agents.learned.settings import MAX_CONTEXT, check_setting, get_learner_names
from coinrace.envs.checks import InputError, check_choice, check_int, real
from coinrace.envs.records import Array

FORMAT_VERSION = 1
# Bounds the memory that a damaged card can request. The largest environment has under 10⁶ inputs per frame.
MAX_LAYER_SIZE = 2**26

_NETWORKS_BY_ALGORITHM = {
    "ppo": ("mlp", "symmetric"),
    "a2c": ("mlp", "symmetric"),
    "recurrent-ppo": ("lstm", "memory", *GENERIC_NETWORKS),
    "dagger": GENERIC_NETWORKS,
    "dqn": ("q-network",),
}
_get_field_types = functools.cache(get_type_hints)


def encode_policy(card: PolicyCard, arrays: Mapping[str, Array]) -> bytes:
    """Serialize a policy.

    Args:
        card: The policy's card.
        arrays: The weights or the table, by name.

    Returns:
        The contents of an `.npz` file.
    """
    buffer = io.BytesIO()
    members: dict[str, Any] = {"card": json.dumps({"format": FORMAT_VERSION, **card}), **arrays}
    np.savez_compressed(buffer, **members)
    return buffer.getvalue()


def decode_policy(contents: bytes, source_name: str) -> tuple[PolicyCard, dict[str, Array]]:
    """Deserialize and validate a policy. No pickle is loaded.

    Args:
        contents: The contents of an `.npz` file.
        source_name: The name of the file in error messages.

    Returns:
        The card and the arrays.

    Raises:
        InputError: If the contents are not a policy, are damaged, or have a newer format version.
    """
    try:
        with np.load(io.BytesIO(contents), allow_pickle=False) as archive:
            arrays = dict(archive)
        card = json.loads(arrays.pop("card").item())
        version = check_int("format", card.pop("format"), 1, 2**31)
    except Exception as error:  # zipfile, zlib and NumPy's header parser have no common error class
        raise InputError(
            f"{source_name} is not a policy saved by coinrace, or is damaged ({type(error).__name__})"
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source_name} has format {version}, and this coinrace reads up to {FORMAT_VERSION}: upgrade coinrace"
        )
    try:
        _check_type("card", card, PolicyCard)
        _check_card(card)
        _check_arrays(card, arrays)
    except InputError as error:
        raise InputError(f"{source_name} is damaged: {error}") from None
    return cast(PolicyCard, card), arrays


def _check_type(name: str, value: Any, annotation: Any) -> None:
    """Check decoded JSON against an annotation of the kinds that `PolicyCard` and `Symmetry` use."""
    if isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        check_choice(name, value, arguments)
    elif NoneType in arguments:
        if value is not None:
            _check_type(name, value, arguments[0])
    elif is_typeddict(annotation):
        _check_type(name, value, dict)
        for key, value_type in _get_field_types(annotation).items():
            if key in value:
                _check_type(f"{name}[{key!r}]", value[key], value_type)
            elif key in annotation.__required_keys__:
                raise InputError(f"{name} has no key {key!r}")
    elif annotation is not Any:
        expected_type = get_origin(annotation) or annotation
        if type(value) is not expected_type and (type(value), expected_type) != (int, float):
            raise InputError(f"{name} must be of type {expected_type.__name__}; got {reprlib.repr(value)}")
        if expected_type is list:
            for index, element in enumerate(value):
                _check_type(f"{name}[{index}]", element, arguments[0])


def _check_card(card: PolicyCard) -> None:
    """Check the ranges of a well-typed card's values, and their consistency with one another."""
    algorithm = check_choice("algorithm", card["algorithm"], get_learner_names())
    network = check_choice(
        f"network of {algorithm}", card["network"], _NETWORKS_BY_ALGORITHM.get(algorithm, ("table",))
    )
    check_int("seed", card["seed"], 0, MAX_SEED)
    check_int("steps", card["steps"], 0, 2**63)
    check_int("inputs", card["inputs"], 1, MAX_LAYER_SIZE)
    check_int("outputs", card["outputs"], 1, MAX_LAYER_SIZE)
    can_stack_frames = network in ("mlp", "q-network", "symmetric") and not card["discrete"]
    check_int("frames", card["frames"], 1, MAX_LAYER_SIZE // card["inputs"] if can_stack_frames else 1)
    if network == "table" and not card["discrete"]:
        raise InputError("discrete must be true when network='table'")

    settings = card["settings"]
    for name, value in settings.items():
        settings[name] = check_setting(name, value)
    has_symmetry = network in ("symmetric", "memory")
    required_settings = {
        "width": network != "table",
        "learning_rate": network != "table",
        "network": has_symmetry or network in GENERIC_NETWORKS,
        "context": network == "transformer",
        "memory": network == "memory",
    }
    for name, is_required in required_settings.items():
        if is_required and name not in settings:
            raise InputError(f"card['settings'] has no key {name!r}")
    check_int("context", settings.get("context", 1), 1, MAX_CONTEXT)
    if has_symmetry != ("symmetry" in card):
        raise InputError(
            f"card must {'have' if has_symmetry else 'omit'} 'symmetry' when network={network!r}"
        )
    if has_symmetry:
        _check_symmetry(card)


def _check_symmetry(card: PolicyCard) -> None:
    values = card["symmetry"]
    field_count = len(Symmetry._fields)
    check_int("the length of symmetry", len(values), field_count - len(Symmetry._field_defaults), field_count)
    for (name, annotation), value in zip(get_type_hints(Symmetry).items(), values):
        _check_type(f"{name} in symmetry", value, annotation)
    symmetry = Symmetry(*values)
    item_count = check_int("item_count in symmetry", symmetry.item_count, 1, MAX_LAYER_SIZE)
    min_column_count = 2 if symmetry.head == "vote" else 1
    check_int("column_count in symmetry", symmetry.column_count, min_column_count, MAX_LAYER_SIZE)
    check_int("offset in symmetry", symmetry.offset, 0, MAX_LAYER_SIZE)
    real("feature_limit in symmetry", symmetry.feature_limit, 0, 1e12)

    output_counts = {"vote": (1, 2), "name": (2 * item_count,)}.get(
        symmetry.head, (item_count, item_count + 1)
    )
    is_consistent = (
        not card["discrete"]
        and symmetry.frame_count == card["frames"]
        and symmetry.offset + item_count * symmetry.column_count <= card["inputs"]
        and card["outputs"] in output_counts
    )
    if not is_consistent:
        sizes = {key: card.get(key) for key in ("discrete", "inputs", "outputs", "frames")}
        raise InputError(f"symmetry={values} is inconsistent with {sizes}")
    if card["network"] == "memory" and symmetry.head != "vote" and symmetry.offset:
        if symmetry.head != "slots" or card["outputs"] != item_count:
            raise InputError(f"symmetry={values} is inconsistent with outputs={card['outputs']}")
    elif card["network"] == "memory" and symmetry.head != "vote":
        observation = check_choice("observation", card["params"].get("observation"), ("raw", "counts"))
        input_size = 2 * item_count if observation == "counts" else item_count + 2
        if symmetry.head != "slots" or card["inputs"] != input_size:
            raise InputError(
                f"symmetry={values} is inconsistent with inputs={card['inputs']} and observation={observation!r}"
            )


def _check_arrays(card: PolicyCard, arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype not in (np.float32, np.float64):
            raise InputError(f"{name!r} must be an array of float32 or float64")
        if not np.isfinite(array).all():
            raise InputError(f"the array {name!r} contains NaN or infinity")
    expected_shapes = _get_expected_shapes(card, arrays)
    for name, shape in expected_shapes.items():
        if name not in arrays:
            raise InputError(f"the array {name!r} is missing")
        if arrays[name].shape != shape:
            raise InputError(f"the array {name!r} has shape {arrays[name].shape}; expected {shape}")
    if unexpected_names := sorted(arrays.keys() - expected_shapes.keys()):
        raise InputError(f"network={card['network']!r} has no array {unexpected_names[0]!r}")


def _get_expected_shapes(card: PolicyCard, arrays: Mapping[str, Array]) -> Shapes:
    """Return the shape of every array that training saves, including those that inference does not use."""
    network = card["network"]
    input_size = card["frames"] * card["inputs"]
    output_count = card["outputs"]
    if network == "table":
        return {"q": (input_size, output_count)}
    width = card["settings"]["width"]
    if network == "q-network":
        layer_sizes = [input_size, width, width, output_count]
        return get_mlp_shapes("q_net.q_net", layer_sizes) | get_mlp_shapes("q_net_target.q_net", layer_sizes)

    if card["algorithm"] == "dagger":
        return {f"actor.{name}": shape for name, shape in get_actor_shapes(card).items()}

    shapes: Shapes = {"log_std": (1,)} if output_count == 1 else {}
    if "symmetry" in card or network in GENERIC_NETWORKS:
        actor_shapes = critic_shapes = get_actor_shapes(card)
        if network in GENERIC_NETWORKS:
            critic_shapes = get_critic_shapes(width)
        elif "critic" in card["settings"]:
            # The native critic's input size depends on the training problem, so the card does not determine it.
            critic_shapes = get_critic_shapes(len(np.atleast_1d(arrays.get("critic.own", ()))))
        shapes |= {f"actor.{name}": shape for name, shape in actor_shapes.items()}
        return shapes | {f"critic.{name}": shape for name, shape in critic_shapes.items()}
    layer_sizes = [input_size, width, width]
    if network == "lstm":
        layer_sizes = [width, width]
        shapes |= get_lstm_shapes("lstm_actor", input_size, width)
        shapes |= get_lstm_shapes("lstm_critic", input_size, width)
    shapes |= get_mlp_shapes("mlp_extractor.policy_net", layer_sizes)
    shapes |= get_mlp_shapes("mlp_extractor.value_net", layer_sizes)
    return (
        shapes
        | get_linear_shapes("action_net", width, output_count)
        | get_linear_shapes("value_net", width, 1)
    )

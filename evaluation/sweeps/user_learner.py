"""Trains a user's learner, `train(make_envs, steps, seed)`, on envs that count its steps."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coinrace.agents.adapters.files import get_definition, run_file
from coinrace.agents.adapters.seeding import seed_global_generators
from coinrace.agents.adapters.signatures import get_parameters
from coinrace.agents.learned.teacher import GAP_NOTE, OPTIMAL_ACTION_NOTE
from coinrace.envs.checks import InputError, check_choice
from coinrace.envs.interfaces.batch import Batch
from coinrace.envs.interfaces.vector import NativeVectorEnv
from coinrace.envs.problem import Problem
from coinrace.envs.randomness import Purpose, make_root_keys
from coinrace.envs.wrapper_stack import get_wrappers, has_base_class
from coinrace.evaluation.gap_info import GapInfo, VectorGapInfo
from coinrace.evaluation.gap_reward import GapReward, VectorGapReward
from coinrace.evaluation.sweeps.learner_wrappers import (
    convert_to_test_stack,
    find_stepping_wrappers,
    get_active_names,
    get_batch,
)
lazy from coinrace.evaluation.sb3_factory import make_sb3_env

SIGNAL_NOTES = frozendict(
    {
        "reward": None,
        "gap": GAP_NOTE,
        "optimal-action": OPTIMAL_ACTION_NOTE,
    }
)
_SIGNALS_BY_WRAPPER: Mapping[type, str] = {VectorGapReward: "gap", VectorGapInfo: "optimal-action"}


class TrainingOutcome(NamedTuple):
    """What a user's learner produced."""

    policy: Any
    test_env: Any  # the test problem, inside the wrappers that the policy plays behind, if any
    step_count: int
    note: str | None  # which of the solver's signals it had


class EnvFactory:
    """The `make_envs` that a learner gets. All the envs that it makes share one budget of steps."""

    def __init__(
        self, problem: Problem, budget: int, seed: int, signal: str, progress: Callable[[float], None]
    ) -> None:
        self.step_count = 0
        self.signals = {signal}  # with those of the wrappers that the learner adds
        self.active_wrapper_names: set[str] = set()  # of those that may change observations or actions
        self.wrapped_batches: set[Batch] = set()  # those that were stepped behind such a wrapper
        self._problem = problem
        self._budget = budget
        self._seed = seed
        self._signal = signal
        self._progress = progress
        self._made_count = 0

    def __call__(self, num_envs: int, interface: str = "gymnasium", **options: Any) -> Any:
        """Return a seeded vector env. `interface` is "gymnasium" or "sb3"; the one option is `autoreset_mode`."""
        is_sb3 = check_choice("interface", interface, ("gymnasium", "sb3")) == "sb3"
        for name in options:
            check_choice("option of make_envs", name, () if is_sb3 else ("autoreset_mode",))
        self._made_count += 1
        seed = int(make_root_keys(self._seed, Purpose.PLAY, self._made_count)[-1]) % 2**63
        if is_sb3:
            if self._signal == "optimal-action":
                raise InputError(
                    "signal='optimal-action' needs interface='gymnasium', whose info has that action"
                )
            problem: Any = self._problem
            sb3_env = make_sb3_env(problem, num_envs, seed, reward="gap" if self._signal == "gap" else "cost")
            self._count_steps(sb3_env.batch)
            return sb3_env
        envs: Any = NativeVectorEnv(type(self._problem), num_envs, **options, **self._problem.get_kwargs())
        envs.batch.seed(seed)
        self._count_steps(envs.batch)
        if self._signal == "reward":
            return envs
        return GapReward(envs) if self._signal == "gap" else GapInfo(envs)

    def _count_steps(self, batch: Batch) -> None:
        def charge_steps() -> None:
            if self.step_count + batch.num_envs > self._budget:
                raise InputError(
                    f"the learner asked for more than its budget of {self._budget:,} steps. Each call of step counts "
                    f"as num_envs={batch.num_envs}; round the number of updates down"
                )
            self.step_count += batch.num_envs
            self._record_wrappers(batch)
            self._progress(self.step_count / self._budget)

        batch.on_step = charge_steps

    def _record_wrappers(self, batch: Batch) -> None:
        wrappers = find_stepping_wrappers()
        self.signals.update(_SIGNALS_BY_WRAPPER.get(type(wrapper), "reward") for wrapper in wrappers)
        if names := get_active_names(wrappers):
            self.active_wrapper_names |= names
            self.wrapped_batches.add(batch)


def train_user_learner(
    path: Path,
    name: str,
    problem: Problem,
    test_problem: Problem,
    settings: Mapping[str, Any],
    seed: int,
    progress: Callable[[float], None],
) -> TrainingOutcome:
    """Train the function `name` of the file `path` on `problem`.

    `settings` has `steps`, perhaps `signal`, and the options for the function. It gets `signal` only if it names it.
    """
    options = dict(settings)
    budget = options.pop("steps")
    train = get_definition(run_file(path, seed)[0], name)
    signal_parameter = get_parameters(train).get("signal")
    default_signal = "reward"
    if signal_parameter is not None and isinstance(signal_parameter.default, str):
        default_signal = signal_parameter.default
    signal = check_choice("signal", options.pop("signal", default_signal), SIGNAL_NOTES)
    if signal_parameter is not None:
        options["signal"] = signal
    elif signal == "optimal-action":
        raise InputError(
            f"{name} needs a parameter `signal`, to learn from info['optimal_action'] when it says so. "
            f"To train on one signal only, write {path.name}:{name}:signal=reward"
        )
    make_envs = EnvFactory(problem, budget, seed, signal, progress)
    with seed_global_generators(seed, gradients=True):
        returned = train(make_envs, budget, seed, **options)
    if type(returned) is tuple and len(returned) != 2:
        raise InputError(
            f"{name} must end with `return policy` or `return policy, envs`; got {len(returned)} values"
        )
    policy, envs = returned if type(returned) is tuple else (returned, None)
    if policy is None:
        raise InputError(f"{name} must return its policy; got None")
    if not make_envs.step_count:
        raise InputError(f"{name} took no step in the envs of make_envs, so its budget cannot be counted")
    test_env = _select_test_env(name, policy, envs, make_envs, test_problem)
    notes = [note for signal, note in SIGNAL_NOTES.items() if note and signal in make_envs.signals]
    return TrainingOutcome(policy, test_env, make_envs.step_count, "; ".join(notes) or None)


def _select_test_env(name: str, policy: Any, envs: Any, make_envs: EnvFactory, problem: Problem) -> Any:
    """Return `problem` behind the wrappers of `envs`, or of an SB3 model's env. None of training's may be lost.

    A learner drops a wrapper only by returning an inner layer of the stack that had it.
    """
    may_drop_wrappers = envs is not None and get_batch(envs) in make_envs.wrapped_batches
    is_models_env = envs is None and has_base_class(policy, "BaseAlgorithm")
    if is_models_env:
        envs = policy.get_env()
    returned_names = get_active_names(get_wrappers(envs))
    if (lost_names := make_envs.active_wrapper_names - returned_names) and not may_drop_wrappers:
        raise InputError(
            f"{name} trained behind {', '.join(sorted(lost_names))}. End it with `return policy, envs`, with the envs "
            "that it trained on, to evaluate the policy behind their wrappers; or with "
            "`return policy, envs.unwrapped` if the policy needs none"
        )
    # `evaluate` applies a model's own VecNormalize, in much larger batches than those of its env.
    if not returned_names or (is_models_env and returned_names == {"VecNormalize"}):
        return problem
    get_batch(envs)  # refuses a model's env that is not from `make_envs`
    return convert_to_test_stack(envs, problem)

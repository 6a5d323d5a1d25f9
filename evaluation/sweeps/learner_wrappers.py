"""Finds the wrappers that a user's learner trained behind, and moves the stack that it returns to the test task."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from coinrace.envs.checks import InputError
from coinrace.envs.interfaces.batch import Batch
from coinrace.envs.interfaces.vector import NativeVectorEnv
from coinrace.envs.problem import Problem
from coinrace.envs.wrapper_stack import (
    changes_only_rewards,
    get_base_envs,
    get_inner_envs,
    has_base_class,
    is_passive,
)
from coinrace.evaluation.gap_wrapper import VectorGapWrapper
lazy from coinrace.envs.interfaces.sb3 import SB3Env


def find_stepping_wrappers() -> list[Any]:
    """Return the wrappers whose step is in progress. An env has no reference to the wrappers around it.

    Any object with an inner env, a `reset` and a `step` counts, whatever its class.
    """
    wrappers = []
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        if code.co_name in ("step", "step_wait") and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if get_inner_envs(owner) and hasattr(owner, "reset"):
                wrappers.append(owner)
    return wrappers


def get_active_names(wrappers: Iterable[Any]) -> set[str]:
    """Return the class names of the wrappers that a policy may need, if it was trained behind them."""
    return {
        type(wrapper).__name__
        for wrapper in wrappers
        if not (is_passive(wrapper) or changes_only_rewards(wrapper))
    }


def get_batch(envs: Any) -> Batch:
    """Return the batch inside a stack that a learner returned, or raise `InputError` if it has none."""
    base_env, *other_envs = get_base_envs(envs)
    batch = getattr(base_env, "batch", None)
    if other_envs or not isinstance(batch, Batch):
        raise InputError(
            f"in `return policy, envs`, envs must come from make_envs, with any wrappers; got {type(base_env).__name__}"
        )
    return batch


def convert_to_test_stack(envs: Any, problem: Problem) -> Any:
    """Make a stack around an env of `make_envs` play `problem`, with no budget and no signal from the solver.

    The layers keep their identities, since the other wrappers and the policy may refer to them.
    """
    if isinstance(envs, VectorGapWrapper):
        return convert_to_test_stack(envs.env, problem)
    if isinstance(envs, NativeVectorEnv):
        test_env = NativeVectorEnv(type(problem), envs.num_envs, envs.autoreset_mode, **problem.get_kwargs())
        envs.__dict__ = vars(test_env)
    elif has_base_class(envs, "SB3Env"):
        envs.__dict__ = vars(SB3Env(problem, envs.num_envs, seed=0))
    else:
        attribute = "venv" if "venv" in vars(envs) else "env"
        setattr(envs, attribute, convert_to_test_stack(getattr(envs, attribute), problem))
    return envs

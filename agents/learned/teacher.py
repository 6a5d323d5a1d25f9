"""The interface through which a learner receives the solver's signals. `evaluation/training.py` implements it."""

from collections.abc import Callable
from typing import Any, Protocol

from coinrace.envs.problem import Problem
from coinrace.envs.records import Array, BatchArrays

GAP_NOTE = "it was trained on each step's gap, which comes from the solver"
OPTIMAL_ACTION_NOTE = "it was trained with the optimal actions, which come from the solver"


class Teacher(Protocol):
    """Follows one batch of envs. `reward=gap` calls only the first method, and `dagger` only the second."""

    def compute_gaps(self, envs: BatchArrays, actions: Array) -> Array:
        """Return the gaps of the `actions` that are about to be taken. It is called before each step."""

    def compute_optimal_actions(self, envs: BatchArrays, observations: Any, mask: Array) -> Array:
        """Return the optimal action of each env in `mask`. It is called once with each observation."""


# Called with the training problem and the number of envs.
type TeacherFactory = Callable[[Problem, int], Teacher]

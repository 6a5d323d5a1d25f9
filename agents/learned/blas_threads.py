"""Limits NumPy's BLAS to one thread while our own networks run."""

import functools
from contextlib import AbstractContextManager
from typing import Any

lazy import threadpoolctl


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Use one BLAS thread until the returned context exits.

    A threaded matrix product rounds differently, and is slower for matrices as small as these networks'.
    """
    return _get_controller().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@functools.cache
def _get_controller() -> Any:
    """Search the loaded libraries once, which takes milliseconds. NumPy's BLAS is always among them."""
    return threadpoolctl.ThreadpoolController()

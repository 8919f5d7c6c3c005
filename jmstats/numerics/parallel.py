"""Run blocks of work on threads, with results that do not depend on how many there are."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Blocks hold the interpreter lock for part of their time, so more threads than this only queue for it.
_MOST_THREADS = 4


@cache
def _blas() -> ThreadpoolController:
    # Once glibc has freed an array this large, it reuses the memory of smaller ones instead of faulting in new
    # pages for every block, which halves the time of a pass. These pages are never touched.
    np.empty(31 * 2**20, np.uint8)
    return ThreadpoolController().select(user_api="blas")


def single_threaded() -> AbstractContextManager[Any]:
    """Keep the linear algebra library, and so `map_blocks`, to one thread."""
    return _blas().limit(limits=1)


def map_blocks(function: Callable[[T], R], blocks: Sequence[T]) -> list[R]:
    """Apply a function to each block, in order, with floating-point warnings off.

    The threads are borrowed from the linear algebra library, whose limit joblib workers,
    ``OMP_NUM_THREADS`` and threadpoolctl already set.
    """

    def quiet(block: T) -> R:
        with np.errstate(all="ignore"):
            return function(block)

    allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
    # With under two blocks each, threads lose more to the interpreter lock than they gain.
    threads = min(allowed, len(blocks) // 2, _MOST_THREADS)
    with single_threaded():
        if threads <= 1:
            return [quiet(block) for block in blocks]
        # Some libraries keep a limit for each thread.
        with ThreadPoolExecutor(threads, initializer=single_threaded) as pool:
            return list(pool.map(quiet, blocks))

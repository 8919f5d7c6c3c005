"""Run blocks of work on threads, with results that do not depend on how many there are."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Blocks hold the interpreter lock for part of their time, so more threads than this only queue for it.
_MOST_THREADS = ContextVar("most_threads", default=4)


@cache
def _blas() -> ThreadpoolController:
    # Once glibc has freed an array this large, it reuses the memory of smaller ones instead of faulting in new
    # pages for every block, which halves the time of a pass. These pages are never touched.
    np.empty(31 * 2**20, np.uint8)
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep `map_blocks` to the calling thread, which is one of several workers. No other thread is affected."""
    token = _MOST_THREADS.set(1)
    try:
        yield
    finally:
        _MOST_THREADS.reset(token)


def map_blocks(function: Callable[[T], R], blocks: Sequence[T]) -> list[R]:
    """Apply a function to each block, in order, with floating-point warnings off.

    There are at most as many threads as the linear algebra library is allowed, by joblib, ``OMP_NUM_THREADS`` or
    threadpoolctl. That limit belongs to the whole process, so it is read and never set.
    """

    def quiet(block: T) -> R:
        with np.errstate(all="ignore"):
            return function(block)

    allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
    # With under two blocks each, threads lose more to the interpreter lock than they gain.
    threads = min(allowed, len(blocks) // 2, _MOST_THREADS.get())
    if threads <= 1:
        return [quiet(block) for block in blocks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quiet, blocks))

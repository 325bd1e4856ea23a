"""Tracking of concrete values, stepped from Python.

That lets Ctrl-C and a progress bar work, and lets a CPU use all its cores and skip the lost particles.
"""

import dataclasses
import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Float

from ..core.backends import Backend
from .backends import advance
from .program import Program
from .turns import Bunch
from .xla import cpu_block_size

FIRST_STRIDE = 16  # turns
STRIDE_SECONDS = 0.5


def run_eager(
    program: Program,
    bunch: Bunch,
    delta: Float[Array, " particles"],
    limit: Float[Array, ""],
    turns: int,
    backend: Backend,
    progress: bool,
) -> Bunch:
    from tqdm.auto import tqdm

    step = functools.partial(_advance_survivors if backend.platform == "cpu" else advance, backend=backend)
    done, stride = 0, FIRST_STRIDE
    with tqdm(total=turns, unit="turn", disable=not progress, leave=False) as bar:
        while done < turns and np.any(np.asarray(bunch.alive)):
            stride, began = min(stride, turns - done), time.perf_counter()
            bunch = jax.block_until_ready(step(program, bunch, delta, limit, np.int32(stride)))
            done += stride
            bar.update(stride)
            speed = stride / max(time.perf_counter() - began, 1e-6)
            stride = max(FIRST_STRIDE, min(4 * stride, int(STRIDE_SECONDS * speed)))
    return bunch


def _advance_survivors(
    program: Program, bunch: Bunch, delta: Array, limit: Array, turns: np.int32, backend: Backend
) -> Bunch:
    """`advance` in blocks whose size stays the same, so that losing particles compiles nothing."""
    (device,) = program.table.devices()
    program = jax.device_put(program, device)  # pins the work there, whichever thread asks for it
    size = cpu_block_size(delta.size)
    bunch = jax.tree.map(np.array, bunch)
    living = np.flatnonzero(bunch.alive)

    def one_block(first: int) -> None:
        own = living[first : first + size]
        filled = np.resize(own, size)
        lanes, part, momenta = jax.tree.map(
            lambda a: np.asarray(a)[..., filled], (program.lanes, bunch, delta)
        )
        part = advance(dataclasses.replace(program, lanes=lanes), part, momenta, limit, turns, backend)
        for whole, new in zip(jax.tree.leaves(bunch), jax.tree.leaves(part), strict=True):
            whole[own] = np.asarray(new)[: own.size]

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(one_block, range(0, living.size, size)))
    return bunch

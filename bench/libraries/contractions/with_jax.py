"""JAX under `jit`, on arrays that it already holds, and with no dispatch to another thread."""

import os
from functools import partial

import jax

from ...cases.contractions import Tensors
from ..setups import Setup, Setups

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def einsum(operands: Tensors, threads: int) -> Setups:
    os.environ["PJRT_NPROC"] = str(threads)  # the size of XLA's pool, which starts with the first array
    arrays = [jax.device_put(array) for array in operands.arrays]
    compiled = jax.jit(partial(jax.numpy.einsum, operands.case.subscripts, optimize="optimal"))
    compiled(*arrays).block_until_ready()
    yield Setup("jit", lambda: compiled(*arrays).block_until_ready())

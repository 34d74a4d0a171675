"""How users' compiled code reaches ours. Code from Numba's cache finds the one `Gates` record by its symbol."""

import ctypes
import pickle
from typing import Annotated

from ..activation import catalogue
from ..jit.callbacks import cached_callback
from ..jit.native import export, native, shared
from ..jit.records import Record, immortal, record
from ..runtime.builtin import DOORS
from ..runtime.call import ACTIVATION_SHIFT, DONE, OPERATIONS, RAISED
from .exceptions import set_aside, set_failure_aside


@record
class EntryTable(Record):
    """An operation's `shape` is 0 until `open(operation)` has compiled it, and is the last field to be set."""

    open: int
    fail: int
    activation: int
    run: Annotated[list[int], len(OPERATIONS)]
    shape: Annotated[list[int], len(OPERATIONS)]


entry_table = shared("entry_table", immortal(EntryTable()))


@cached_callback
def _unpickle_activation(address: int, length: int, digest: int) -> int:
    """The digest keeps apart two functions whose pickles come to lie at one address."""
    return catalogue.number_of(pickle.loads(ctypes.string_at(address, length))) << ACTIVATION_SHIFT


@native
def _activation_option(address: int, length: int, digest: int) -> int:
    """A user's function has another number in each process, so compiled code holds its pickle. 0 if Python raised."""
    return _unpickle_activation(address, length, digest)


def compile_entry_table() -> None:
    """Those that all operations share."""
    entry_table().fail, entry_table().activation = export(set_failure_aside), export(_activation_option)


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def _open(operation: int) -> int:
    try:
        parameters, state = DOORS[OPERATIONS[operation]].open(), entry_table()
        compile_entry_table()
        state.run[operation] = parameters.run
        state.shape[operation] = parameters.shape
    except BaseException as error:  # such as Ctrl-C while compiling
        set_aside(error)
        return RAISED
    return DONE


entry_table().open = ctypes.cast(immortal(_open), ctypes.c_void_p).value

"""How users' compiled code reaches ours. Code from Numba's cache finds the `EntryTable` by its symbol."""

import ctypes
import pickle

from ..activation import catalogue
from ..jit.callbacks import cached_callback
from ..jit.native import export, native, shared
from ..jit.records import Record, immortal, record
from ..runtime.builtin import DISPATCHERS
from ..runtime.call import ACTIVATION_SHIFT, DONE, RAISED
from .exceptions import set_aside, set_failure_aside


@record
class EntryTable(Record):
    """C functions. `compile(description)` compiles an operation, and the other two with it."""

    compile: int
    fail: int
    activation: int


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
    """The functions that all operations share."""
    entry_table().fail, entry_table().activation = export(set_failure_aside), export(_activation_option)


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def _compile(description: int) -> int:
    try:
        compile_entry_table()
        next(dispatcher for dispatcher in DISPATCHERS.values() if dispatcher == description).compile()
    except BaseException as error:  # such as Ctrl-C while compiling
        set_aside(error)
        return RAISED
    return DONE


entry_table().compile = ctypes.cast(immortal(_compile), ctypes.c_void_p).value

"""Reads a PyTorch tensor's header in compiled code, through DLPack's C exchange API.

It runs no Python bytecode, so no signal handler's exception can be lost here. Whatever is unusual, such as a tracer or
a lazily negated tensor, is left to `tensors.py`.
"""

import ctypes
import sys
from typing import Annotated, Any

from .. import dtypes
from ..jit import c_api
from ..jit.native import export, native, shared
from ..jit.primitives import call_pointer, on_stack, view
from ..jit.records import Record, Ref, immortal, record
from .call import OUT, TENSOR_AXES, Call, add_array

_CPU, _DLPACK_MAJOR = 1, 1
_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2}
_BFLOAT, _KINDS, _SIZES = 4, 5, 9
_MODES = ("_is_torch_function_mode_enabled", "_len_torch_dispatch_stack", "_is_tracing")


@record
class _Header(Record):
    """A `DLTensor`. `traits` has the number of axes in its lower half, then a byte each for the kind and the bits."""

    data: int
    device: int
    traits: int
    shape: Ref[list[int]]
    strides: Ref[list[int]]
    byte_offset: int


@record
class _Exchange(Record):
    """The start of a `DLPackExchangeAPI`, whose major version is in the lower half of `version`."""

    version: int
    unused: Annotated[list[int], 4]
    describe: int


@record
class _Torch(Record):
    """The addresses of what is called or looked up in PyTorch, and the element code for each kind and size."""

    describe: int
    modes: Annotated[list[int], len(_MODES)]
    is_negated: int
    count_write: int
    forward_ad: int
    level_name: int
    gradient_name: int
    codes: Annotated[list[int], _KINDS * _SIZES]


_torch = shared("torch", immortal(_Torch()))
_MODE_COUNT = len(_MODES)


@native
def _is_number(answer: int, expected: int) -> bool:
    """Of a new reference, or of 0 after an exception."""
    is_equal = answer != 0 and c_api.as_integer(answer) == expected
    c_api.decrease_references(answer)
    return is_equal


@native
def _prepare_to_write(tensor: int, is_dry_run: int) -> bool:
    """As `check_writable` and `mark_written`, where no tensor can have a tangent."""
    torch = _torch()
    if not _is_number(c_api.get_attribute(tensor, torch.gradient_name), 0):
        return False
    if not _is_number(c_api.get_attribute(torch.forward_ad, torch.level_name), -1):
        return False
    if is_dry_run:
        return True
    tensors, answer = c_api.new_tuple(1), 0
    if tensors:
        c_api.increase_references(tensor)
        c_api.set_tuple_item(tensors, 0, tensor)
        answer = c_api.call_with_one(torch.count_write, tensors)
    c_api.decrease_references(tensors)
    c_api.decrease_references(answer)
    return answer != 0


@native
def _take_tensor(call: Call, slot: int, tensor: int) -> bool:
    torch, header = _torch(), on_stack(_Header)
    for mode in range(_MODE_COUNT):
        if not _is_number(c_api.call_object(torch.modes[mode], 0, 0, 0), 0):
            return False
    if not _is_number(c_api.call_with_one(torch.is_negated, tensor), 0):
        return False
    if call_pointer(torch.describe, tensor, header.address) << 32:  # it returns a C int
        return False
    axes, kind, size = header.traits << 32 >> 32, header.traits >> 32 & 255, header.traits >> 43 & 31
    code = torch.codes[kind * _SIZES + size] if kind < _KINDS and size < _SIZES and header.traits >> 48 == 1 else 0
    if code == 0 or axes > TENSOR_AXES or header.data == 0 or header.device << 32 >> 32 != _CPU:
        return False
    if slot == OUT and not _prepare_to_write(tensor, call.operation.is_dry_run):
        return False
    operand = call.operands[slot]
    for axis in range(axes):
        operand.tensor_strides[axis] = header.strides[axis] * size
    add_array(call, slot, code, header.data + header.byte_offset, axes, header.shape, operand.tensor_strides)
    operand.owner = tensor
    return True


def reader(torch: Any) -> int:
    """The address of a compiled `(call, slot, tensor)`, which gives whether it took it. 0 for an old PyTorch."""
    try:
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        capsule = torch.Tensor.__dlpack_c_exchange_api__
        exchange = view(
            _Exchange, get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
        )
        modes = [getattr(torch._C, name) for name in _MODES]
        others = torch.Tensor.is_neg, torch._C._increment_version, torch.autograd.forward_ad
    except (AttributeError, ValueError):
        return 0
    if exchange.version & 0xFFFFFFFF != _DLPACK_MAJOR or not exchange.describe:
        return 0
    found, names = _torch(), map(sys.intern, ("_current_level", "requires_grad"))
    found.describe, found.modes[:] = exchange.describe, [id(immortal(mode)) for mode in modes]
    found.is_negated, found.count_write, found.forward_ad = (id(immortal(each)) for each in others)
    found.level_name, found.gradient_name = (id(immortal(name)) for name in names)
    for element in dtypes.ELEMENTS:
        if element.kind in _DLPACK_KINDS:
            kind = _BFLOAT if element == dtypes.BF16 else _DLPACK_KINDS[element.kind]
            found.codes[kind * _SIZES + element.size] = element.code
    return export(_take_tensor)

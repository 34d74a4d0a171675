"""What control code can do beyond arithmetic: raw memory, atomics, and calls through pointers."""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils

from ...hwinfo.host import process_arch
from .lowering import CALLABLES, Word, as_declared
from .native import instruction, native, reference
from .records import CACHE_ALIGNMENT, WORD, CacheAligned, size_of, word_pointer

T = TypeVar("T")
_INT = ir.IntType(32)
_ON_X86 = process_arch() == "x86_64"
_ON_ARM = process_arch() == "aarch64"


def _compiled_only() -> Any:
    raise RuntimeError("this function exists only in compiled code")


def _intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def view(kind: type[T], address: int) -> T:
    """The record at an address."""
    return kind.from_address(address)  # type: ignore[attr-defined]


def on_stack(kind: type[T]) -> T:
    """An uninitialised record that lives until the calling function returns."""
    return kind()


def call_pointer(address: int, *words: int) -> int:
    """Call the C function at an address."""
    return _compiled_only()


def _allocate(builder: ir.IRBuilder, kind: type) -> Word:
    with builder.goto_entry_block():
        space = builder.alloca(ir.ArrayType(WORD, size_of(kind) // 8))
    if issubclass(kind, CacheAligned):
        space.align = CACHE_ALIGNMENT
    return Word(builder.ptrtoint(space, WORD), kind)


def _call(builder: ir.IRBuilder, *words: Word) -> Word:
    address, *values = (as_declared(builder, word, int) for word in words)
    function_type = ir.FunctionType(WORD, [WORD] * len(values))
    return Word(builder.call(builder.inttoptr(address, function_type.as_pointer()), values))


CALLABLES[view] = lambda builder, kind, address: Word(as_declared(builder, address, int), kind)
CALLABLES[on_stack], CALLABLES[call_pointer] = _allocate, _call


def pointer_to(function: Callable[..., Any]) -> Callable[[], int]:
    """A function that gives compiled code the address of a native function."""

    @instruction(lambda builder: builder.ptrtoint(reference(builder, function), WORD))
    def address() -> int:
        return _compiled_only()

    return address


@instruction(lambda builder, address: address)
def words_at(address: int) -> list[int]:
    return _compiled_only()


@instruction(lambda builder, words: words)
def address_of(words: list[int]) -> int:
    return _compiled_only()


def _word(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return word_pointer(builder, address, WORD(0))


@instruction(lambda builder, address: builder.load_atomic(_word(builder, address), "seq_cst", 8))
def atomic_load(address: int) -> int:
    return _compiled_only()


@instruction(lambda builder, address, value: builder.store_atomic(value, _word(builder, address), "release", 8))
def atomic_store(address: int, value: int) -> None:
    """Earlier writes are seen first. Unlike the other atomics it does not wait, so later reads may overtake it."""
    _compiled_only()


@instruction(lambda builder: builder.fence("acquire"))
def finish_reads() -> None:
    """No later read or write comes before an earlier read."""
    _compiled_only()


@instruction(lambda builder: builder.fence("seq_cst"))
def fence() -> None:
    _compiled_only()


@instruction(lambda builder, address, value: builder.atomic_rmw("xchg", _word(builder, address), value, "seq_cst"))
def atomic_swap(address: int, value: int) -> int:
    return _compiled_only()


@instruction(lambda builder, address, value: builder.atomic_rmw("add", _word(builder, address), value, "seq_cst"))
def atomic_add(address: int, value: int) -> int:
    return _compiled_only()


@instruction(
    lambda builder, address, old, new: builder.extract_value(
        builder.cmpxchg(_word(builder, address), old, new, "seq_cst", "seq_cst"), 1
    )
)
def atomic_replace(address: int, old: int, new: int) -> bool:
    """Write `new` if the word is still `old`."""
    return _compiled_only()


@instruction(lambda builder, value: builder.sub(WORD(64), builder.ctlz(value, ir.IntType(1)(0))))
def bit_length(value: int) -> int:
    return value.bit_length()


@instruction(lambda builder, count, size: builder.udiv(count, size))
def quotient(count: int, size: int) -> int:
    """`count // size` where neither is negative, without the checks of Python's division."""
    return count // size


@instruction(
    lambda builder, bits: builder.bitcast(
        builder.fpext(builder.bitcast(builder.trunc(bits, _INT), ir.FloatType()), ir.DoubleType()), WORD
    )
)
def widen_float(bits: int) -> int:
    """The bits of a float32, in the lower half of a word, as those of a float64."""
    return _compiled_only()


@instruction(lambda builder, number: builder.bitcast(builder.sitofp(number, ir.DoubleType()), WORD))
def float_bits(number: int) -> int:
    """The bits of the closest float64."""
    return _compiled_only()


@native
def ceil_div(count: int, size: int) -> int:
    return quotient(count + size - 1, size)


@native
def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


@native
def shape_hash(one: int, other: int) -> int:
    mixed = (one + other) * 0x2545F4914F6CDD1D
    return mixed ^ mixed >> 32


def power_of_two(count: int) -> int:
    """The least one that holds `count`."""
    return 1 << (count - 1).bit_length()


@native
def even_block(total: int, limit: int, multiple: int) -> int:
    """A block size that cuts `total` into as few blocks as `limit` allows, all about alike."""
    return round_up(ceil_div(total, ceil_div(total, limit)), multiple) if total > limit else max(total, 1)


def _pause(builder: ir.IRBuilder) -> None:
    if _ON_X86:
        _intrinsic(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif _ON_ARM:
        _intrinsic(builder, "llvm.aarch64.hint", ir.VoidType(), _INT(1))


@instruction(_pause)
def pause() -> None:
    """Tell the CPU that this is a spin loop."""


def _prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    _intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), _word(builder, address), _INT(0), _INT(2), _INT(1))


@instruction(_prefetch)
def prefetch(address: int) -> None:
    """Start bringing a line into L2. Any address is safe."""


def _swap_float_mode(builder: ir.IRBuilder, wanted: ir.Value) -> ir.Value:
    """Modes are held as their difference from the default, and leave out the sticky exception flags."""
    if _ON_X86:
        with builder.goto_entry_block():
            cell = builder.alloca(_INT)
        _intrinsic(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
        mode = builder.xor(builder.and_(builder.zext(builder.load(cell), WORD), WORD(0xFFC0)), WORD(0x1F80))
    else:
        mode = _intrinsic(builder, "llvm.aarch64.get.fpcr", WORD) if _ON_ARM else WORD(0)
    with builder.if_then(builder.icmp_signed("!=", mode, wanted), likely=False):
        if _ON_X86:
            builder.store(builder.trunc(builder.xor(wanted, WORD(0x1F80)), _INT), cell)
            _intrinsic(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)
        elif _ON_ARM:
            _intrinsic(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), wanted)
    return mode


DEFAULT_FLOAT_MODE = 0


@instruction(_swap_float_mode)
def swap_float_mode(mode: int) -> int:
    """Set this thread's rounding and flush-to-zero mode, and return the old one."""
    return _compiled_only()


def _copy_bytes(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, count: ir.Value) -> None:
    if not isinstance(count, ir.Constant):
        cgutils.raw_memcpy(builder, _word(builder, target), _word(builder, source), count, 1)
        return
    for at in range(0, count.constant, 16):  # LLVM would call memcpy or use `rep movs`, both slow to start
        piece = ir.VectorType(ir.IntType(8), min(16, count.constant - at)).as_pointer()
        places = [builder.bitcast(word_pointer(builder, start, WORD(at)), piece) for start in (source, target)]
        builder.store(builder.load(places[0], align=1), places[1], align=1)


@instruction(_copy_bytes)
def copy_bytes(target: int, source: int, count: int) -> None:
    _compiled_only()


@native
def part(total: int, parts: int, index: int) -> int:
    """Where the `index`th of so many even parts begins."""
    each = quotient(total, parts)
    return each * index + quotient((total - each * parts) * index, parts)

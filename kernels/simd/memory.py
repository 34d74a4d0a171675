"""Loads and stores at any alignment, in either byte order, with any stride, and never past a given count."""

from llvmlite import binding, ir

from ..dtypes import BOOL, I32, U8, Element, integer
from .convert import convert, from_parts
from .shuffles import concatenate
from .value import LANE_INDEX, Value, ir_type

# Masked loads and stores took their alignment as an argument before LLVM 22.
_ALIGNMENT = (LANE_INDEX(1),) if binding.llvm_version_info < (22,) else ()


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the lanes before `count`, which may be negative or larger than `lanes`."""
    return count.code.vector(I32, range(lanes)) < convert(count.at_most(lanes).at_least(0), I32)


def _pointer(address: Value, pointee: ir.Type) -> ir.Value:
    return address.code.builder.bitcast(address.ir, pointee.as_pointer())


def _byte_swapped(value: Value) -> Value:
    return value.view(integer(value.element.part.size)).apply("bswap").view(value.element)


def _load_bits(address: Value, element: Element, lanes: int, count: Value | None) -> Value:
    code, loaded_type = address.code, ir_type(element, lanes)
    if count is None:
        return Value(code, code.builder.load(_pointer(address, loaded_type), align=1), element)
    if element.is_complex:
        return _load_bits(address, element.part, 2 * lanes, count * 2).view(element)
    return code.isa.load_first(address, element, lanes, count)


def load_where(address: Value, mask: Value, otherwise: Value) -> Value:
    """Read only the lanes that the mask has set."""
    code, name = address.code, f"llvm.masked.load.{otherwise.suffix}.p0"
    mask = mask.spread(0, mask.lanes, otherwise.element.parts)
    loaded = code.intrinsic(name, otherwise.ir.type, address.ir, *_ALIGNMENT, mask.ir, otherwise.ir)
    return Value(code, loaded, otherwise.element)


def load(
    address: Value, element: Element, lanes: int = 0, count: Value | None = None, stride: Value | None = None
) -> Value:
    """A scalar, or `lanes` elements. Only the first `count` are read, and the others are zero.

    With a `stride` in bytes the elements are fetched one by one. A boolean comes back as a uint8 of 0 or 1.
    """
    code, plain = address.code, element.native_order
    if element.is_complex and lanes == 1 and count is None:  # part by part, so that a broadcast can absorb each load
        real, imaginary = (load(address + at, element.part) for at in (0, element.part.size))
        return from_parts(real.as_vector(), (-imaginary if element.conjugated else imaginary).as_vector())
    if stride is None:
        value = _load_bits(address, plain, lanes, count)
    else:
        staged = code.stack(lanes * element.size)
        store(staged, code.constant(plain, 0, lanes))
        with code.loop(0, lanes if count is None else count.at_most(lanes)) as lane:
            store(staged + lane * element.size, _load_bits(address + lane * stride, plain, 0, None))
        value = _load_bits(staged, plain, lanes, None)
    return decoded(value, element)


def load_repeated(address: Value, element: Element, lanes: int, count: Value | None = None) -> Value:
    """As `load`, with one element in every lane."""
    whole = load(address, element).splat(lanes)
    return whole if count is None else first_lanes(count, lanes).select(whole, whole.like(0))


def decoded(value: Value, element: Element) -> Value:
    """The numbers that these bits stand for, if they were stored as `element`."""
    if element == BOOL:
        return convert(value.differs(0), U8)
    value = _byte_swapped(value) if element.swapped else value
    return value.conjugate() if element.conjugated else value


def _joined(scalars: list[Value]) -> Value:
    code, element = scalars[0].code, scalars[0].element
    if element.is_complex:
        return concatenate(scalars)
    vector = code.constant(element, 0, len(scalars)).ir
    for lane, scalar in enumerate(scalars):
        vector = code.builder.insert_element(vector, scalar.ir, LANE_INDEX(lane))
    return Value(code, vector, element)


def gather(address: Value, element: Element, lanes: int, stride: Value, count: Value | None = None) -> Value:
    """As `load` with a stride, but unrolled: several times as fast, and as many times the code as there are lanes.

    Lanes from `count` on read element `count - 1` before they are zeroed, so that one must exist.
    """
    places = [address + stride * (lane if count is None else (count - 1).at_most(lane)) for lane in range(lanes)]
    whole = gather_from(places, element)
    return whole if count is None else first_lanes(count, lanes).select(whole, whole.like(0))


def gather_from(places: list[Value], element: Element) -> Value:
    """A vector with the element at each address."""
    each = 16 // element.size  # lanes are inserted only into the narrowest registers
    groups = ([load(place, element) for place in places[at : at + each]] for at in range(0, len(places), each))
    return concatenate([_joined(scalars) for scalars in groups])


def store(
    address: Value, value: Value, count: Value | None = None, stride: Value | None = None, *, swapped: bool = False
) -> None:
    """Write a scalar, or a vector's first `count` lanes."""
    code, size = address.code, value.element.size
    if swapped:
        value = _byte_swapped(value)
    if stride is not None:
        staged = code.stack(value.lanes * size)
        store(staged, value)
        with code.loop(0, value.lanes if count is None else count.at_most(value.lanes)) as lane:
            store(address + lane * stride, _load_bits(staged + lane * size, value.element, 0, None))
    elif count is None:
        code.builder.store(value.ir, _pointer(address, value.ir.type), align=1)
    elif value.element.is_complex:
        store(address, value.view(value.element.part), count * 2)
    else:
        code.isa.store_first(address, value, count)


def store_where(address: Value, mask: Value, value: Value, *, swapped: bool = False) -> None:
    """Write only the lanes that the mask has set."""
    value, mask = _byte_swapped(value) if swapped else value, mask.spread(0, mask.lanes, value.element.parts)
    address.code.intrinsic(
        f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), value.ir, address.ir, *_ALIGNMENT, mask.ir
    )


def stream(address: Value, value: Value) -> None:
    """Store past the caches. The address must be aligned to the vector, and `isa.finish_streaming` must follow."""
    builder = address.code.builder
    stored = builder.store(value.ir, _pointer(address, value.ir.type), align=value.lanes * value.element.size)
    stored.set_metadata("nontemporal", builder.module.add_metadata([LANE_INDEX(1)]))


def prefetch(address: Value, level: int = 1) -> None:
    """Start bringing a line into the cache of that level. Any address is safe."""
    read, data = LANE_INDEX(0), LANE_INDEX(1)
    address.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), address.ir, read, LANE_INDEX(4 - level), data)

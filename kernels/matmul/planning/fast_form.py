"""Plans the methods that multiply less: for floats with `fast=True`, and for integers where they are exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .... import hwinfo
from ....hwinfo.host import is_zen
from ... import registry
from ...dtypes import BF16, F32, F64, I8, U8, Element
from ...registry import Arithmetic, Variant
from ...simd.routine import Routine
from ...tiles.panels import PanelLayout
from ..epilogue.access import Stride
from ..forms.contract import SharedFields
from ..forms.fast import UNLIKE, SchemeKernel, WinogradKernel
from ..forms.methods import PLAIN, STRASSEN, THREE_REAL, Method, Scheme
from ..forms.outer import Shift
from ..packing.fast_packer import FastPacker
from ..packing.packer import Packer
from ..slots import BETA, LEFT, RESIDUAL, RIGHT
from .algorithm import FITS_L2, Algorithm, Packing, Prefetching, Side, packed_depth_limit
from .exactness import Sums
from .problem_key import ProblemKey
from .type_config import TypeConfig

_REAL = {F32: registry.FLOAT32, F64: registry.FLOAT64}
_LEAST_INTEGER_SIDE = 48
# Of each product in a block. A panel of this many steps stays in L1.
_STEPS, _INTEGER_STEPS = 192, 512
_PAIRED_SHARE = {32: 0.72, 16: 0.89}  # of the plain loop's time, by the number of registers
_SCHEME_CYCLES = {4: 50, 8: 200}  # for one product of a tile, by the size of a word

_TILE_REASON = "the registers hold the sums and the factors of one of the method's products"
_PREPARED = Packing(True, "the method's sums are made on the way")


def has_idle_adders() -> bool:
    """Whether the vector adders have ports of their own. On other cores Winograd's pairs gain nothing."""
    return hwinfo.target_features().avx2 and is_zen()


def may_pair_bytes(config: TypeConfig) -> bool:
    """Whether it is a product of bytes that would be faster if they were known to be small."""
    if not config.exact or config.layout or config.has_zero_points or config.variant:
        return False
    features, kinds = hwinfo.target_features(), {config.signature.element(slot) for slot in (LEFT, RIGHT)}
    return kinds <= {I8, U8} and (features.avx512vnni or features.avxvnni) and has_idle_adders()


def is_large(problem: ProblemKey) -> bool:
    """The cold keys of the others say too little about their sizes."""
    return not problem.is_coarse and (problem.matrices == 1 or max(problem.rows, problem.columns, problem.depth) > 256)


def _is_exact(method: Method, sums: Sums) -> bool:
    """Integer sums may wrap on the way, but the sums of factors must fit the narrower type that is multiplied."""
    arithmetic, added = method.arithmetic, (method.scheme == STRASSEN) + method.is_paired
    bits = max(sums.left.bits, sums.right.bits) + added
    if arithmetic == registry.FLOAT64:
        return 2 * bits + added + _STEPS.bit_length() + 1 <= 53
    if arithmetic == registry.MIXED_BYTES:
        return bits <= 7 and method.scheme == PLAIN
    return arithmetic == registry.INT16_PAIRS and bits <= 15  # the wide ones' multiplications keep the adders busy


def _methods(config: TypeConfig, sums: Sums, variant: Variant) -> Iterator[Method]:
    arithmetic = variant.arithmetic
    schemes: Sequence[Scheme] = (PLAIN,) if config.layout else (PLAIN, STRASSEN)
    if arithmetic in registry.COMPLEX.values():
        arithmetic, schemes = _REAL[arithmetic.left.part], (THREE_REAL,)
    is_fused = arithmetic in _REAL.values() or (arithmetic.group > 1 and "vnni" in variant.isa)
    is_paired = is_fused and has_idle_adders()
    for scheme in schemes:
        method = Method(scheme, arithmetic, is_paired, is_scaled=not config.exact)
        is_valid = _is_exact(method, sums) if config.exact else arithmetic in _REAL.values()
        if is_valid and (is_paired or scheme != PLAIN):
            yield method


def _greatest_exponent(element: Element) -> int:
    return int(np.finfo((F32 if element == BF16 else element.part).dtype).maxexp)


@dataclass(frozen=True, kw_only=True)
class FewerProducts(Algorithm):
    method: Method

    summary = "it multiplies less, and adds more"
    walks_down = True

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        if config.exact:
            is_wanted = min(problem.rows, problem.columns, problem.depth) >= _LEAST_INTEGER_SIDE and not config.layout
        else:
            is_wanted = bool(config.fast) and left.element.parts == right.element.parts and not config.is_quantized
        if not is_wanted or not is_large(problem) or config.variant or config.has_zero_points:
            return
        arithmetic, layout = variants[0].arithmetic, config.layout
        if layout and not (layout.element == arithmetic.right == config.result and not arithmetic.is_complex):
            return
        packing = Packing(False, "it is packed already") if layout else _PREPARED
        variant = next((row for row in variants if row.vectors == 2), variants[0])
        for method in _methods(config, sums, variant):
            found = cls(config, problem, sums, variant, left, right, _PREPARED, packing, _TILE_REASON, method=method)
            is_deep_enough = sums.options[arithmetic] >= min(problem.depth, method.depth_multiple)
            if is_deep_enough and (method.scheme == PLAIN or found.out_step == Stride.UNIT):
                yield found

    @property
    def form(self) -> str:  # type: ignore[override]
        return self.method.name

    @property
    def lanes(self) -> int:
        return self.variant.lanes

    @property
    def _registers(self) -> int:
        return registry.vector_registers(self.variant.features)

    @property
    def _product_tile(self) -> tuple[int, int]:
        """The rows and real vectors of one product. A pair of steps needs twice the registers for its factors."""
        has_room = not self.method.is_paired and (self._registers > 16 or self.variant.features.fma)
        return self._registers // 4, 3 if has_room and self.method.arithmetic in _REAL.values() else 2

    @property
    def tile(self) -> tuple[int, int]:
        (rows, vectors), scheme = self._product_tile, self.method.scheme
        return rows * scheme.split, vectors * self.lanes * scheme.parts * scheme.split

    @property
    def lower_only(self) -> bool:
        return self.method.scheme.split == 1 and self.can_mirror

    @property
    def product_cycles(self) -> float:
        method, scheme, depth = self.method, self.method.scheme, self.problem.depth
        (mr, nr), (rows, vectors), blocks = self.tile, self._product_tile, -(-depth // self.depth_limit)
        if scheme == PLAIN:
            tiles = max(self.left.lines, mr) / mr * max(-(-self.right.lines // self.lanes), vectors) / vectors
        else:
            tiles = self.tile_count
        share = _PAIRED_SHARE[self._registers] if method.is_paired else 1.03
        share *= 1.1 if self.config.fast == UNLIKE else 1 if scheme.parts > 1 else self.slowness
        # A scheme's products go by way of the stack, and fewer of its rows fit L2 to share a right panel.
        each_block = 1.5 * rows * vectors + 20 + (scheme != PLAIN) * _SCHEME_CYCLES[method.word]
        one_product = rows * vectors * share * method.steps(depth) / 2 + blocks * each_block
        tiles *= 0.5 + nr / self.right.lines if self.lower_only else 1
        sides = [self.left, self.right] if self.packs_right else [self.left]
        return tiles * scheme.products * one_product + sum(map(self._pass_cycles, sides))

    def _pass_cycles(self, side: Side) -> float:
        """What packing costs beyond a plain copy from the cache."""
        method, depth = self.method, self.problem.depth
        each = (2 + 4 * method.is_scaled) * method.scheme.products / method.scheme.split**2
        each += 20 * (method.scheme.split > 1)
        if method.is_scaled and method.is_paired:  # the choice must hold for two threads too, which repeat some packing
            each += 23 if self.packs_right else 8
        each += 12 * (side.bytes(depth) > 8 * FITS_L2)
        if method.is_scaled and any(map(self.config.signature.has, (BETA, RESIDUAL))):
            each += 16 * method.scheme.parts  # where `out` is an input too, a first pass packs only to check
        return side.lines * depth * method.arithmetic.left.size / registry.vector_bytes(self.variant.features) * each

    @property
    def depth_limit(self) -> int:
        if layout := self.config.layout:
            return packed_depth_limit(layout.element)
        method, exact_limit = self.method, self.sums.options[self.arithmetic]
        if method.scheme == PLAIN:
            steps = _INTEGER_STEPS if self.config.exact and method.word == 4 else _STEPS
        else:
            steps = method.scheme.split * _STEPS
        limit = min(steps * self.arithmetic.group, exact_limit)
        return limit if limit >= self.problem.depth else limit // method.depth_multiple * method.depth_multiple

    def generic(self, chains: int) -> Self:
        return replace(self, generic_tile=self.tile)

    @property
    def run_length(self) -> int:
        return 1

    @property
    def stores_columns(self) -> bool:
        return self.method.scheme == PLAIN and super().stores_columns

    @property
    def left_shift(self) -> Shift:
        """The corrections take care of the signs of bytes."""
        return Shift()

    right_shift = left_shift

    @property
    def panels(self) -> PanelLayout:
        return self.config.layout or self.method.panels(self.tile[1] // self.method.scheme.split)

    @property
    def packed_left_size(self) -> int:
        return self.method.bytes_per_depth

    packed_right_size = packed_left_size

    @property
    def right_header(self) -> int:
        return self.tile[1] * self.method.header_bytes

    @property
    def depth_multiple(self) -> int:
        return self.method.depth_multiple

    @property
    def may_decline(self) -> bool:
        return self.method.is_scaled

    def prepared(self, packer: Packer) -> Routine:
        real: Arithmetic = self.method.arithmetic
        is_left = packer.panels is None
        panels = packer.panels or self.method.panels(self._product_tile[0])
        packer = replace(packer, element=real.left if is_left else real.right, panels=panels, most_lines=16)
        packer = replace(packer, prefetches=not self.config.exact or packer.prefetches)
        if not self.method.is_scaled:
            return FastPacker(packer, self.method, is_left)
        # Two such norms times the rounding error stay within the result's range, and their product within the sums'.
        exponent = min(_greatest_exponent(self.config.result) + 10, _greatest_exponent(real.left) - 28) // 2
        return FastPacker(packer, self.method, is_left, 2.0**exponent, bool(self.config.layout))

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> WinogradKernel:
        kind, shared = WinogradKernel, shared | {"known_depth": None, "prefetches_stack": False}
        if self.method.scheme != PLAIN:  # its kernel serves any number of rows, cold or hot
            kind, shared = SchemeKernel, shared | {"rows": self.tile[0], "is_generic": False, "accumulates": True}
        return kind(
            **shared,
            left=self.arithmetic.left,
            vectors=-(-columns // self.lanes),
            lanes=self.lanes,
            masked=columns % self.lanes != 0,
            method=self.method,
            height=self._product_tile[0],
            right=self.panels,
            balance=self.config.fast if self.config.layout else 0,
        )

"""The instruction-set extensions that kernels care about: their names, what each stands on, and sets of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .display import Table, Tabular


class Extension(NamedTuple):
    arch: str
    llvm: str
    needs: tuple[str, ...]
    meaning: str


# Each comes after those it needs.
EXTENSIONS = {
    "sse2": Extension("x86_64", "sse2", (), "128-bit vectors"),
    "sse41": Extension("x86_64", "sse4.1", ("sse2",), "blends, widening and 32-bit multiplies"),
    "avx": Extension("x86_64", "avx", ("sse41",), "256-bit float vectors"),
    "f16c": Extension("x86_64", "f16c", ("avx",), "float16 conversions"),
    "fma": Extension("x86_64", "fma", ("avx",), "fused multiply-add"),
    "avx2": Extension("x86_64", "avx2", ("avx",), "256-bit integer vectors"),
    "avxvnni": Extension("x86_64", "avxvnni", ("avx2",), "256-bit int8 and int16 dot products"),
    "avx512f": Extension("x86_64", "avx512f", ("avx2", "fma", "f16c"), "512-bit vectors and masks"),
    "avx512bw": Extension("x86_64", "avx512bw", ("avx512f",), "512-bit vectors of 8- and 16-bit integers"),
    "avx512dq": Extension("x86_64", "avx512dq", ("avx512f",), "64-bit multiplies and conversions"),
    "avx512vl": Extension("x86_64", "avx512vl", ("avx512f",), "masks on 128- and 256-bit vectors"),
    "avx512vbmi": Extension("x86_64", "avx512vbmi", ("avx512bw",), "byte permutes"),
    "avx512vpopcntdq": Extension("x86_64", "avx512vpopcntdq", ("avx512f",), "counts of set bits"),
    "avx512vnni": Extension("x86_64", "avx512vnni", ("avx512f",), "512-bit int8 and int16 dot products"),
    "avx512bf16": Extension("x86_64", "avx512bf16", ("avx512bw",), "bfloat16 dot products"),
    "avx512fp16": Extension("x86_64", "avx512fp16", ("avx512bw",), "float16 arithmetic"),
    "amx_tile": Extension("x86_64", "amx-tile", (), "matrix registers"),
    "amx_int8": Extension("x86_64", "amx-int8", ("amx_tile",), "int8 matrix products"),
    "amx_bf16": Extension("x86_64", "amx-bf16", ("amx_tile",), "bfloat16 matrix products"),
    "neon": Extension("aarch64", "neon", (), "128-bit vectors"),
    "dotprod": Extension("aarch64", "dotprod", ("neon",), "int8 dot products"),
    "i8mm": Extension("aarch64", "i8mm", ("neon",), "int8 matrix products and mixed-sign dot products"),
    "fp16": Extension("aarch64", "fullfp16", ("neon",), "float16 arithmetic"),
    "bf16": Extension("aarch64", "bf16", ("neon",), "bfloat16 dot and matrix products"),
}

_AVX = ("sse2", "sse41", "avx")
_AVX2 = (*_AVX, "f16c", "fma", "avx2")
_LEVELS: dict[str, tuple[str, ...]] = {
    "portable": (),
    "sse2": ("sse2",),
    "sse41": ("sse2", "sse41"),
    "avx": _AVX,
    "avx2": _AVX2,
    "avx512": (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    "neon": ("neon",),
}
_ARCHS = ("x86_64", "aarch64", "other")


@dataclass(frozen=True, repr=False)
class CpuFeatures(Tabular):
    """An architecture ("x86_64", "aarch64" or "other") and a set of its extensions.

    >>> cpu = CpuFeatures.from_isa("avx2")
    >>> cpu.arch, cpu.fma, cpu.avx512f
    ('x86_64', True, False)
    """

    arch: str = "other"
    sse2: bool = False
    sse41: bool = False
    avx: bool = False
    f16c: bool = False
    fma: bool = False
    avx2: bool = False
    avxvnni: bool = False
    avx512f: bool = False
    avx512bw: bool = False
    avx512dq: bool = False
    avx512vl: bool = False
    avx512vbmi: bool = False
    avx512vpopcntdq: bool = False
    avx512vnni: bool = False
    avx512bf16: bool = False
    avx512fp16: bool = False
    amx_tile: bool = False
    amx_int8: bool = False
    amx_bf16: bool = False
    neon: bool = False
    dotprod: bool = False
    i8mm: bool = False
    fp16: bool = False
    bf16: bool = False

    def __post_init__(self) -> None:
        if self.arch not in _ARCHS:
            raise ValueError(f"arch must be one of {', '.join(_ARCHS)}, not {self.arch!r}")
        archs = {EXTENSIONS[name].arch for name in self.names} | ({self.arch} - {"other"})
        if len(archs) > 1:
            raise ValueError(
                f"no CPU is both x86_64 and aarch64: got arch {self.arch!r} with {', '.join(self._listed)}"
            )
        if archs:
            object.__setattr__(self, "arch", archs.pop())

    @classmethod
    def from_names(cls, names: Iterable[str], arch: str = "other") -> CpuFeatures:
        """Exactly these features. The architecture follows from them, if there are any.

        >>> CpuFeatures.from_names(["neon", "dotprod"])
        CpuFeatures(arch='aarch64', neon=True, dotprod=True)
        """
        if isinstance(names, str):
            raise TypeError(f"expected a collection of feature names, not the string {names!r}; see from_isa")
        chosen = dict.fromkeys(names, True)
        for name in chosen:
            if name not in EXTENSIONS:
                raise ValueError(f"unknown CPU feature {name!r}; the features are {', '.join(EXTENSIONS)}")
        return cls(arch, **chosen)

    @classmethod
    def from_isa(cls, isa: str) -> CpuFeatures:
        """The features of a level with any extensions appended, written as in `TILEJIT_ISA`.

        >>> CpuFeatures.from_isa("avx+f16c")
        CpuFeatures(arch='x86_64', sse2=True, sse41=True, avx=True, f16c=True)
        """
        level, *appended = (part.strip() for part in isa.lower().split("+"))
        if level not in _LEVELS:
            raise ValueError(f"unknown instruction set {level!r}; the levels are {', '.join(_LEVELS)}")
        found = cls.from_names([*_LEVELS[level], *appended])
        for name in appended:
            if lacking := [need for need in EXTENSIONS[name].needs if need not in found.names]:
                raise ValueError(f"{name} needs {', '.join(lacking)}, which {isa!r} does not include")
        return found

    @cached_property
    def names(self) -> frozenset[str]:
        """The features that are present.

        >>> sorted(CpuFeatures.from_isa("sse41").names)
        ['sse2', 'sse41']
        """
        return frozenset(self._listed)

    @property
    def llvm_features(self) -> str:
        """The features as LLVM and `NUMBA_CPU_FEATURES` spell them.

        >>> CpuFeatures.from_isa("neon+fp16").llvm_features
        '+neon,+fullfp16'
        """
        return ",".join(f"+{EXTENSIONS[name].llvm}" for name in self._listed)

    def limited_to(self, names: Iterable[str]) -> CpuFeatures:
        """These features less any that is not named, and less any that needs one which is gone.

        >>> CpuFeatures.from_isa("avx2").limited_to(["sse2", "sse41", "avx2"])
        CpuFeatures(arch='x86_64', sse2=True, sse41=True)
        """
        allowed = CpuFeatures.from_names(self.names.intersection(names))
        kept: set[str] = set()
        for name in allowed._listed:
            if kept.issuperset(EXTENSIONS[name].needs):
                kept.add(name)
        return CpuFeatures.from_names(kept, self.arch)

    @property
    def _listed(self) -> list[str]:
        return [name for name in EXTENSIONS if getattr(self, name)]

    def __repr__(self) -> str:
        return f"CpuFeatures(arch={self.arch!r}{''.join(f', {name}=True' for name in self._listed)})"

    def tables(self) -> list[Table]:
        return [feature_table(self.arch, {"present": self})]


def feature_table(arch: str, columns: dict[str, CpuFeatures]) -> Table:
    """Every extension of an architecture, with a column for each set of features."""
    rows = [
        (name, *("yes" if name in column.names else "no" for column in columns.values()), extension.meaning)
        for name, extension in EXTENSIONS.items()
        if extension.arch == arch
    ]
    return Table(f"CPU features ({arch})", ("feature", *columns, "what it adds"), rows)

"""Calls of `einsum`: permuted contractions, tensor networks, gates, finite elements, row-wise forms and tiny calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from string import ascii_letters
from typing import ClassVar

import numpy as np
from opt_einsum import contract_path

from .case import F64, Shape, short_name
from .family import Draw, Family
from .operands import PERIOD, aligned
from .reference import TOLERANCE, checked_error, sample

C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)

# The four groups of the TCCG benchmark (Springer and Bientinesi, 2018), as result-left-right in column-major order.
TENSOR_BY_MATRIX = (
    "abj-bka-kj ajb-kba-jk abjc-cbka-kj ajbc-ckba-jk abjc-kbac-jk abjcd-dkbac-jk adbjc-cbdka-kj ajbdc-ckbad-jk"
)
ORBITAL_TRANSFORMS = "aqrs-pa-pqrs abrs-qb-aqrs abcs-rc-abrs"
DOUBLES = (
    "ij-ikl-ljk ij-kil-lkj ijk-ikl-lj ijk-ilk-jl ijk-ilmk-mjl ijkl-imjn-lnkm ijkl-imjn-nlmk ijkl-imkn-jnlm "
    "ijkl-imln-njmk ijkl-imnj-nlkm ijkl-minj-nlmk ijkl-mink-jnlm ijkl-minl-njmk"
)
TRIPLES = "abcijk-ijma-mkbc abcijk-ijmb-mkac abcijk-ijmc-mkab abcijk-ikmb-mjac"


@dataclass(frozen=True)
class Contraction:
    """The result is row-major. If it is to `allocate`, no library is given an `out`."""

    folder: ClassVar[str] = "contractions"
    operation: ClassVar[str] = "einsum"

    subscripts: str
    lengths: tuple[tuple[str, int], ...]
    dtype: np.dtype
    model: str
    allocate: bool = False
    title: str = ""  # in place of long subscripts

    @property
    def terms(self) -> list[str]:
        """The operands' and then the result's."""
        return self.subscripts.replace("->", ",").split(",")

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(map(dict(self.lengths).__getitem__, term)) for term in self.terms]

    @property
    def name(self) -> str:
        what = self.title or f"{self.subscripts} {','.join(f'{letter}{length}' for letter, length in self.lengths)}"
        return f"{short_name(self.dtype).replace('complex', 'c')} {what}{' new' * self.allocate} ({self.model})"

    @property
    def work(self) -> int:
        """In the best order."""
        steps = contract_path(self.subscripts, *self.shapes[:-1], shapes=True)[1].contraction_list
        products = sum(prod(length for letter, length in self.lengths if letter in step[2]) for step in steps)
        return products * (4 if self.dtype.kind == "c" else 1)

    @property
    def footprint(self) -> int:
        return sum(map(prod, self.shapes)) * self.dtype.itemsize

    @property
    def arithmetic(self) -> np.dtype:
        return np.finfo(self.dtype).dtype

    def operands(self) -> "Tensors":
        """Normal values, with the last operand scaled so that results are near one."""
        rng, arrays = np.random.default_rng(0), [aligned(shape, self.dtype) for shape in self.shapes[:-1]]
        depth = prod(length for letter, length in self.lengths if letter not in self.terms[-1])
        for array in arrays:
            parts = array.reshape(-1).view(self.arithmetic)
            values = rng.normal(0, depth**-0.5 if array is arrays[-1] else 1, min(parts.size, PERIOD))
            parts[:] = np.resize(values.astype(parts.dtype), parts.size)
        return Tensors(self, arrays)

    def reference(self, operands: "Tensors") -> "SampledContraction":
        return SampledContraction(operands)


@dataclass
class Tensors:
    case: Contraction
    arrays: list[np.ndarray]

    def new_result(self) -> np.ndarray:
        return aligned(self.case.shapes[-1], self.case.dtype)


class SampledContraction:
    def __init__(self, operands: Tensors) -> None:
        self.case = case = operands.case
        *terms, output = case.terms
        self.positions = sample(prod(case.shapes[-1]), 48)
        summed = ",".join("".join(letter for letter in term if letter not in output) for term in terms) + "->"
        wide, values = np.promote_types(case.dtype, F64), []
        for position in self.positions:
            fixed = dict(zip(output, np.unravel_index(position, case.shapes[-1]), strict=True))
            parts = [
                array[(*(fixed.get(letter, slice(None)) for letter in term), ...)].astype(wide)
                for term, array in zip(terms, operands.arrays, strict=True)
            ]
            values.append(_without_blas(summed, parts))
        self.expected = np.array(values)

    def error(self, result: np.ndarray) -> float:
        difference = abs(np.asarray(result).flat[self.positions] - self.expected)
        return checked_error(difference, self.expected, TOLERANCE[self.case.arithmetic] * (4 + abs(self.expected)))


def _without_blas(subscripts: str, parts: list[np.ndarray]) -> complex:
    for places, _, step, *_ in contract_path(subscripts, *parts)[1].contraction_list:
        parts.append(np.einsum(step, *(parts.pop(place) for place in places)))
    return parts[0]


def _case(subscripts: str, dtype: object, model: str, allocate: bool = False, **lengths: int) -> Contraction:
    used = tuple((letter, length) for letter, length in lengths.items() if letter in subscripts)
    return Contraction(subscripts, used, dtype, model, allocate)


def _permuted(draw: Draw) -> Iterator[Contraction]:
    """Half have lengths in multiples of eight, like the benchmark's own, and half have any."""
    for group, count in (TENSOR_BY_MATRIX, 2), (ORBITAL_TRANSFORMS, 1), (DOUBLES, 2), (TRIPLES, 1):
        for chosen in draw.sample(group.split(), count):
            result, left, right = (term[::-1] for term in chosen.split("-"))
            side = draw.size(1 << 20, 1 << (21 if group == DOUBLES else 23)) ** (
                1 / max(map(len, (result, left, right)))
            )
            multiple = draw.choice([1, 8])
            lengths = {
                letter: max(1, round(side * draw.uniform(0.75, 1.33) / multiple)) * multiple
                for letter in sorted({*left, *right})
            }
            lengths |= {"j": 24} if group == TENSOR_BY_MATRIX else {}
            yield _case(f"{left},{right}->{result}", draw.float_type(), "TCCG", **lengths)


def _networks(draw: Draw) -> Iterator[Contraction]:
    def lengths(bonds: str, low: int, high: int, **others: int) -> dict[str, int]:
        return dict.fromkeys(bonds, draw.size(low, high)) | others

    def sites(letters: str) -> dict[str, int]:
        return dict.fromkeys(letters, draw.choice([2, 2, 3, 4]))

    def dtype() -> np.dtype:
        return draw.choice([F64, C128])

    operator = dict.fromkeys("wv", draw.size(3, 12))
    yield _case(
        "awb,asc,wvst,btd->cvd", dtype(), "DMRG environment", **lengths("abcd", 24, 160, **operator, **sites("st"))
    )
    yield _case(
        "awb,astc,wvsp,vutq,cud->bpqd",
        dtype(),
        "DMRG two sites",
        **lengths("abcd", 16, 96, u=operator["w"], **operator, **sites("stpq")),
    )
    yield _case("asb,btc,pqst->apqc", dtype(), "TEBD", **lengths("abc", 16, 160, **sites("stpq")))
    yield _case("ab,asc,bsd->cd", dtype(), "overlap", **lengths("abcd", 8, 64, **sites("s")))
    yield _case("ab,bpc,aqd,pqrs->csdr", F64, "corner transfer", **lengths("abcd", 16, 64, **lengths("pqrs", 4, 12)))


def _gates(draw: Draw) -> Iterator[Contraction]:
    for count in 1, 1, 2, 2, 3:
        qubits = draw.randint(16, 21)
        state, targets = ascii_letters[:qubits], draw.sample(range(qubits), count)
        old, new = "".join(state[target] for target in targets), ascii_letters[-count:]
        subscripts = f"{new}{old},{state}->{state.translate(str.maketrans(old, new))}"
        title = f"qubits {','.join(map(str, targets))} of {qubits}"
        yield Contraction(
            subscripts, tuple((letter, 2) for letter in state + new), draw.choice([C64, C128]), "gate", title=title
        )


def _elements(draw: Draw) -> Iterator[Contraction]:
    def mesh() -> dict[str, int]:
        nodes, points, dimensions = draw.choice([(3, 3, 2), (4, 4, 2), (6, 6, 2), (4, 4, 3), (8, 8, 3), (10, 5, 3)])
        lengths = {"e": draw.size(300_000, 3_000_000) // nodes**2, "q": points, "i": nodes, "j": nodes}
        return lengths | {"d": dimensions, "c": dimensions}

    yield _case("eqi,eqj,eq->eij", F64, "mass matrices", **mesh())
    yield _case("eqid,eqjd,eq->eij", F64, "stiffness matrices", **mesh())
    yield _case("qi,qj,eq->eij", draw.float_type(), "mass matrices", **mesh())
    yield _case("eic,qid->eqcd", F64, "Jacobians", **mesh())
    order = draw.size(4, 9)
    lengths = {"e": draw.size(200_000, 2_000_000) // order**3} | dict.fromkeys("abcijk", order)
    yield _case("eijk,ai,bj,ck->eabc", draw.float_type(), "sum factorization", **lengths)


def _rowwise(draw: Draw) -> Iterator[Contraction]:
    for subscripts, low, high, power in (
        ("ni,ni->n", 2, 8, 1),
        ("ni,ni->n", 16, 512, 1),
        ("ni,nij,nj->n", 2, 8, 2),
        ("ni,ij,nj->n", 3, 64, 1),
        (draw.choice(["nij,nj->ni", "nij,ni->nj", "ni,nj->nij"]), 2, 12, 2),
    ):
        size = draw.size(low, high)
        rows = draw.size(100_000, 3_000_000) // size**power
        yield _case(subscripts, draw.float_type(), "row-wise", n=rows, i=size, j=size)


def _tiny(draw: Draw) -> Iterator[Contraction]:
    pairs = draw.sample(["ij,kj->ik", "ij,j->i", "ij,ij->", "i,j->ij", "ijk,k->ij"], 2)
    for subscripts in "ij,jk->ik", *pairs, "ijkl,kl->ij", draw.choice(["i,ij,j->", "ij,jk,lk->il", "ijk,j,k->i"]):
        yield _case(subscripts, F64, "tiny", draw.random() < 0.7, **dict.fromkeys("ijkl", draw.size(2, 6)))


def _generate(draw: Draw) -> Iterator[Contraction]:
    for kind in _permuted, _networks, _gates, _elements, _rowwise, _tiny:
        yield from kind(draw)


FAMILY = Family("einsum", "einsum", 3, _generate, in_overall_mean=False)

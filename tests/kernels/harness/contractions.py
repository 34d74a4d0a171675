"""Seeded contractions: any subscripts, on arrays in odd layouts against inaccessible pages."""

from math import prod

import numpy as np

from tilejit import kernels

from .arrays import placed, random_values, take_result

LAYOUTS = ("rows", "rows", "rows", "rows", "padded", "strided", "reversed", "odd bytes", "broadcast")
_LENGTHS = (1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 16, 17, 20, 24, 32, 45, 70, 160)


def permuted(rng, values, layout):
    """With its axes in any order in memory."""
    order = rng.permutation(values.ndim) if rng.random() < 0.4 else np.arange(values.ndim)
    return placed(values.transpose(order), layout, rng.random() < 0.7).transpose(np.argsort(order))


def draw_subscripts(rng, work):
    """The terms, the result's, and each letter's length. All the letters together span at most `work` places."""
    letters = [*rng.permutation([*"abcdefgXY"])[: rng.integers(1, 8)]]
    lengths = {letter: int(rng.choice(_LENGTHS)) for letter in letters}
    while prod(lengths.values()) > work:
        lengths[rng.choice(letters)] = int(rng.choice(_LENGTHS[:8]))
    if rng.random() < 0.03:
        lengths[letters[0]] = 0
    terms = []
    for _ in range(rng.choice([1, 2, 2, 2, 2, 2, 3, 3, 4, 6])):
        term = [letter for letter in rng.permutation(letters) if rng.random() < 0.6]
        if term and rng.random() < 0.1 and lengths[term[0]] * prod(map(lengths.get, term)) <= work:
            term.append(term[0])
        terms.append("".join(rng.permutation(term)))
    used = sorted(set("".join(terms)))
    kept = [letter for letter in used if rng.random() < (0.9 if "".join(terms).count(letter) == 1 else 0.3)]
    return terms, "".join(rng.permutation(kept)), lengths


def check(text, operands, out=None, memory=None, **options):
    """Integers must be exact, and floats within the rounding that the sums of their terms' magnitudes allow.

    `out` is a view of all of the `placed` array `memory`.
    """
    result = kernels.einsum(text, *operands, out=out, **options)
    result = np.array(result, result.dtype.newbyteorder("=") if result.dtype.kind != "V" else None)
    if memory is not None:
        take_result(memory)
    arrays = [np.asarray(each) for each in operands]
    if result.dtype.kind in "biu":
        np.testing.assert_array_equal(
            result, np.einsum(text, *(each.astype(result.dtype) for each in arrays)), text, strict=True
        )
        return result
    arrays = [each.astype(complex if each.dtype.kind == "c" else float) for each in arrays]
    expected, bound = np.einsum(text, *arrays), np.einsum(text, *map(np.abs, arrays))
    single = result.dtype.name in ("float32", "complex64")
    epsilon = {"float16": 2**-10, "bfloat16": 2**-7}.get(result.dtype.name, 2**-19 if single else 2**-46)
    assert result.shape == expected.shape, text
    assert (abs(result.astype(expected.dtype) - expected) <= epsilon * bound + 2**-24 * (result.itemsize == 2)).all(), (
        text
    )
    return result


def check_seed(seed, dtypes, work=300_000, layouts=LAYOUTS, heat=0.05):
    """`heat` is the chance that the call is made again with specialised kernels, which take long to compile."""
    rng = np.random.default_rng(seed)
    terms, output, lengths = draw_subscripts(rng, work)
    operands = []
    for term in terms:
        short = rng.choice([*term]) if term and rng.random() < 0.1 else None
        values = random_values(
            rng, [1 if letter == short else lengths[letter] for letter in term], rng.choice(dtypes), 6
        )
        array = permuted(rng, values, rng.choice(layouts))
        operands.append(kernels.conj(array) if rng.random() < 0.2 else array)
    text = ",".join(terms) + ("" if rng.random() < 0.1 else f"->{output}")
    print(seed, text, [(each.shape, each.dtype, getattr(each, "strides", "conj")) for each in operands])
    result = check(text, operands)
    if rng.random() < heat:
        kernels.explain("einsum", text, *operands)
        np.testing.assert_array_equal(kernels.einsum(text, *operands), result, "hot against cold")
    if rng.random() < 0.4:
        layout = rng.choice([each for each in layouts if each != "broadcast"])
        order = rng.permutation(result.ndim)
        memory = placed(np.zeros_like(result).transpose(order), layout, rng.random() < 0.7)
        check(text, operands, memory.transpose(np.argsort(order)), memory=memory)

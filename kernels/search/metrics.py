"""The metrics, the types that each takes, and where the arguments lie in a `Call`."""

from ..dtypes import F32, F64, I8, I32, U8, Element

QUERIES, POINTS, INDICES = 1, 2, 3  # slots
K, METRIC = 0, 1  # settings

METRICS = "sqeuclidean", "dot", "cosine", "hamming"
SQEUCLIDEAN, DOT, COSINE, HAMMING = range(len(METRICS))
BYTES = I8, U8


def greater_is_nearer(metric: int) -> bool:
    return metric in (DOT, COSINE)


def score_type(metric: int, queries: Element, points: Element) -> Element:
    """Raises TypeError for operands that the metric does not take."""
    elements = {"queries": queries.native_order, "points": points.native_order}
    for name, element in elements.items():
        if metric == HAMMING and element != U8:
            raise TypeError(f"{name} is {element}, but hamming takes bits packed in uint8, as np.packbits gives them")
        if not (element.is_float or element in BYTES):
            raise TypeError(f"{name} is {element}, but nearest takes real floats, int8 and uint8; convert it to one")
    if F64 in elements.values():
        return F64
    return I32 if metric != COSINE and all(element in BYTES for element in elements.values()) else F32

"""faiss: its flat indexes, filled beforehand, with results written to buffers."""

import faiss
import numpy as np

from ...cases.case import F16, F32, I8, I32, I64
from ...cases.nearest import Operands
from ..setups import Setup, Setups

_NEVER = 2**31 - 1
_STORED_AS = {F16: faiss.ScalarQuantizer.QT_fp16, I8: faiss.ScalarQuantizer.QT_8bit_direct_signed}


def nearest(operands: Operands, threads: int) -> Setups:
    case, queries, points = operands
    faiss.omp_set_num_threads(threads)
    k, indices = case.k, np.zeros((case.queries, case.k), I64)
    if case.metric == "hamming":
        bits, counts = faiss.IndexBinaryFlat(8 * case.depth), np.zeros(indices.shape, I32)
        bits.add(points)
        arguments = case.queries, faiss.swig_ptr(queries), k, faiss.swig_ptr(counts), faiss.swig_ptr(indices)
        yield Setup("IndexBinaryFlat", lambda: bits.search_c(*arguments) or (counts, indices))
        return
    metric = faiss.METRIC_L2 if case.metric == "sqeuclidean" else faiss.METRIC_INNER_PRODUCT
    scores, wide = np.zeros(indices.shape, F32), points.astype(F32)
    if case.metric == "cosine":
        faiss.normalize_L2(wide)

    def setup(name: str, index: faiss.Index, blas_from: int) -> Setup:
        def call() -> object:
            rows = queries.astype(F32, copy=case.metric == "cosine")
            if case.metric == "cosine":
                faiss.normalize_L2(rows)
            faiss.cvar.distance_compute_blas_threshold = blas_from
            return index.search(rows, k, D=scores, I=indices)

        return Setup(name, call)

    flat = faiss.IndexFlat(case.depth, metric)
    flat.add(wide)
    yield setup("IndexFlat through BLAS", flat, 0)
    if case.queries <= 32 or case.depth <= 32:
        yield setup("IndexFlat by scans", flat, _NEVER)
    if case.dtype in _STORED_AS and case.queries <= 32:
        narrow = faiss.IndexScalarQuantizer(case.depth, _STORED_AS[case.dtype], metric)
        narrow.add(wide)
        yield setup("IndexScalarQuantizer", narrow, _NEVER)

"""ONNX's own Attention, and ONNX Runtime's MultiHeadAttention and GroupQueryAttention."""

import numpy as np

from ...cases.attention import Operands
from ...cases.case import BF16, I32
from ...cases.operands import aligned
from ..setups import Setup, Setups
from ..with_onnxruntime import CONTRIB, Graph
from .forms import Form, by_token, copied, forms, with_every_head


def _standard(form: Form, threads: int) -> Setup:
    graph = Graph(opset=23)
    inputs = [graph.input(x) for x in (form.q, form.k, form.v, form.mask) if x is not None]
    value = graph.node("Attention", *inputs, is_causal=int(form.causal))
    return graph.setup(f"Attention {form.name}", value, aligned(form.q.shape, form.q.dtype), threads)


def _giving_tokens(name: str, graph: Graph, value: str, form: Form, threads: int) -> Setup:
    setup = graph.setup(f"{name} {form.name}", value, by_token(np.zeros_like(form.q)), threads)
    batch, heads, length, depth = form.q.shape
    return setup._replace(result=lambda: setup.result().reshape(batch, length, heads, depth).swapaxes(1, 2))


def _multi_head(form: Form, threads: int) -> Setup:
    graph = Graph()
    inputs = [graph.input(x) for x in (by_token(form.q), form.k, form.v)]
    inputs += [] if form.mask is None else ["", "", graph.input(form.mask)]
    options = {"num_heads": form.q.shape[1], "unidirectional": int(form.causal)}
    value = graph.node("MultiHeadAttention", *inputs, domain=CONTRIB, **options)
    return _giving_tokens("MultiHeadAttention", graph, value, form, threads)


def _group_query(form: Form, lengths: np.ndarray, threads: int) -> Setup:
    """It is always causal, and writes the last keys and values into a cache, in which they already are."""
    graph, caches, queries = Graph(), [copied(form.k), copied(form.v)], form.q.shape[2]
    last = [np.stack([x[at, :, end - queries : end] for at, end in enumerate(lengths)]) for x in caches]
    inputs = [graph.input(x) for x in (*map(by_token, (form.q, *last)), *caches, (lengths - 1).astype(I32))]
    options = {"num_heads": form.q.shape[1], "kv_num_heads": form.k.shape[1]}
    value = graph.node("GroupQueryAttention", *inputs, I32.type(lengths.max()), domain=CONTRIB, **options)
    graph.more_outputs = {"keys": caches[0], "values": caches[1]}
    graph.nodes[-1].output.extend(graph.more_outputs)
    return _giving_tokens("GroupQueryAttention", graph, value, form, threads)


def attention(operands: Operands, threads: int) -> Setups:
    case = operands.case
    for form in forms(operands):
        if form.q.dtype == BF16:
            continue
        yield _standard(form, threads)
        if form.q.itemsize == 4:
            yield _multi_head(with_every_head(form), threads)
        if (case.causal or case.queries == 1) and form.q.shape == case.result:
            yield _group_query(form, case.lengths, threads)

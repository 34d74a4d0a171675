"""PyTorch's tensors as `out`, and under its tracers."""

import pytest

from tilejit import kernels

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def after_a_first_call():
    """From then on, compiled code reads tensors itself."""
    kernels.gemm(torch.ones(1), torch.ones(1))


WRITES = {
    "prelu": lambda x: kernels.prelu(x, 0.25, out=x),
    "gemm": lambda x: kernels.gemm(torch.ones(1, 2), torch.eye(2), out=x),
    "a detached view": lambda x: kernels.prelu(x[0], 0.25, out=x.detach()[0]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_learns_of_a_write(write):
    weight, features = torch.ones(1, 2, requires_grad=True), torch.tensor([[-8.0, 3.0]])
    loss = (weight * features).sum()
    write(features)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_explain_and_compare_write_nothing():
    x = torch.tensor([-8.0, 3.0])
    kernels.explain("prelu", x, 0.25, out=x)
    kernels.compare("prelu", x, 0.25, out=x)
    assert x._version == 0 and x.tolist() == [-8, 3]


def test_a_write_reaches_the_values_or_is_refused():
    x = torch.tensor([-8.0, 3.0])
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg() and kernels.prelu(negated, 0.5).tolist() == [8, -1.5]
    with pytest.raises(ValueError, match="lazily negated"):
        kernels.prelu(x, 0.5, out=negated)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        kernels.prelu(x, 0.5, out=torch.autograd.forward_ad.make_dual(x.clone(), x))
    with torch.inference_mode():
        out = torch.zeros(2)
        assert kernels.prelu(x, 0.5, out=out) is out and out.tolist() == [-4, 3]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_trace_cannot_freeze_a_result():
    from torch.fx.experimental.proxy_tensor import make_fx

    def layer(x):
        return torch.from_numpy(kernels.prelu(x, 0.5))

    with pytest.raises(RuntimeError, match="x is a tensor that PyTorch is tracing"):
        torch.jit.trace(layer, torch.ones(2))
    with pytest.raises(RuntimeError, match="tracing"):
        make_fx(layer)(torch.ones(2))
    with pytest.raises(RuntimeError, match="tracing"):
        make_fx(lambda x: torch.tensor(kernels.gemm(x, x)), pre_dispatch=True)(torch.ones(2))
    with pytest.raises(RuntimeError, match="tracing"):
        torch.jit.trace(lambda x: torch.tensor(kernels.gemm(x, x)), torch.ones(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.uint8, torch.bool])
def test_tensors_in_any_strides(dtype):
    whole = (torch.arange(60).reshape(6, 10) % 3).to(dtype)
    for a in (
        whole[1:4, 2:8:2],
        whole[:3, :3].T,
        whole[1, :3].expand(3, 3),
        whole[:0, :3],
        whole[(None,) * 8][..., :3],
    ):
        out = torch.zeros(*a.shape[:-1], 6)[..., ::2]
        assert kernels.gemm(a, whole[3:, 7:], bias=whole[0, 1], out=out) is out
        assert torch.equal(out, a.float() @ whole[3:, 7:].float() + 1)


def test_tensors_that_are_not_plain_memory():
    x = torch.tensor([-8.0, 3.0])
    assert kernels.gemm(torch.complex(x, x).conj().imag, x) == -73
    for other in (x.to_sparse(), x.to("meta")):
        with pytest.raises(TypeError, match="dense CPU tensor"):
            kernels.gemm(x, other)
    with pytest.raises(ValueError, match="requires gradients"):
        kernels.gemm(x, torch.eye(2), out=torch.zeros(2, requires_grad=True))

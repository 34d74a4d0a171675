"""`accelerate`: the original's results, never stale or without a gradient, also when compiled or exported."""

import copy
import doctest
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from harness.processes import needs_linux, run

from tilejit import hwinfo, kernels
from tilejit.kernels.threads.pool import pool

torch = pytest.importorskip("torch")
nn, assert_close = torch.nn, torch.testing.assert_close

from tilejit.kernels.pytorch import accelerate  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "error:a weight's memory", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

OPERATORS_VERSION_1 = Path(__file__).parent / "data" / "pytorch_operators_version_1.txt"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pair(model, **options):
    return model, accelerate(copy.deepcopy(model), **options)


def network():
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16, bias=False))


def operators_in(function, *arguments):
    """The names of those that PyTorch runs."""
    with torch.profiler.profile() as profile:
        function(*arguments)
    return {event.name for event in profile.events()}


ACTIVATIONS = [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh(), nn.ReLU6(), nn.LeakyReLU(0.3)]


@pytest.mark.parametrize("activation", [*ACTIVATIONS, nn.PReLU(), nn.PReLU(16), nn.Softplus()], ids=str)
def test_activations_are_fused(activation):
    for parameter in activation.parameters():
        nn.init.normal_(parameter)
    original, model = pair(nn.Sequential(nn.Linear(16, 16), activation))
    for x in (torch.randn(3, 16) * 9, torch.randn(2, 16, 16)):
        assert_close(model(x), original(x))
        with torch.no_grad():
            assert_close(model(x), original(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_shapes_and_types(dtype):
    original, model = pair(network().to(dtype))
    tolerance = {"atol": 0.01, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    for x in (torch.randn(16), torch.randn(0, 16), torch.randn(16, 3).T, torch.randn(2, 3, 16)):
        assert_close(model(x.to(dtype)), original(x.to(dtype)), **tolerance)
    assert not {"aten::linear", "aten::relu", "tilejit::linear"} & operators_in(model, x.to(dtype))
    with pytest.raises(RuntimeError, match="dtype"):
        model(x.double())
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(x[..., 1:].to(dtype))


CONVOLUTIONS = [
    {"kernel_size": 3, "padding": 1},
    {"kernel_size": (2, 4), "padding": "same", "dilation": (2, 1), "bias": False},
    {"kernel_size": 3, "stride": (2, 1), "padding": (0, 2), "groups": 2},
    {"kernel_size": 3, "padding": (1, 2), "groups": 4, "padding_mode": "reflect"},
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("options", CONVOLUTIONS, ids=str)
def test_convolutions_give_pytorchs_values_and_memory_format(options):
    original, model = pair(nn.Sequential(nn.Conv2d(4, 4, **options), nn.PReLU(4)))
    x = torch.randn(2, 4, 7, 9)
    for each in (original, model):
        each[1].weight.data.copy_(torch.arange(4))
        each(x).square().sum().backward()
    assert_close(model[0].weight.grad, original[0].weight.grad, rtol=1e-4, atol=1e-3)
    with torch.no_grad():
        for images in (x, x.contiguous(memory_format=torch.channels_last), x[:0], x[:, :, ::2]):
            assert_close(model(images), original(images), check_stride=len(images) > 0)
        assert_close(model[0](x[0]), original[0](x[0]))
        assert not {"aten::conv2d", "aten::prelu", "tilejit::conv2d"} & operators_in(model, x)
        for each in (original, model):
            each.to(memory_format=torch.channels_last)[0].weight.data.neg_()
        assert_close(model(x), original(x), check_stride=True)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.block, self.head = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(16, 2)

    def forward(self, x):
        x, total = self.stem(x), torch.ones(2, 4, 2, 2)
        y = self.block(x)
        y += x
        total += y
        self.seen = type(y), type(total)
        y.view(-1)[1] = 5  # which must reach y
        return {"y": y, "scores": self.head(torch.relu(x).view(len(y), -1)), "total": total, "image": self.block(y)}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_images_are_channels_last_only_where_the_model_cannot_tell(mode):
    (original, model), x = pair(Residual().eval()), torch.randn(2, 3, 6, 6)
    with mode():
        results, expected, escaped = model(x), original(x), model.stem(x)
    assert_close(results, expected, check_stride=True, allow_subclasses=False)
    assert model.seen[0] is not torch.Tensor and model.seen[1] is torch.Tensor
    assert_close(pickle.loads(pickle.dumps(escaped)), original.stem(x), check_stride=True, allow_subclasses=False)
    with torch.no_grad():
        assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), expected, check_stride=True)


class Then(nn.Module):
    """Its second convolution only makes it keep images channels-last."""

    def __init__(self, channels, function):
        super().__init__()
        self.first, self.second, self.function = nn.Conv2d(4, channels, 1), nn.Conv2d(4, 4, 1), function

    def forward(self, x):
        return self.function(self.first(x))


@pytest.mark.parametrize(
    ("channels", "function"),
    [
        (1, lambda y: nn.functional.conv_transpose2d(y, torch.ones(1, 5, 3, 3)).view(2, -1)),
        (3, lambda y: (torch.ones(2, 16, 16, 3).permute(0, 3, 1, 2) + y).permute(0, 2, 3, 1).view(2, -1)),
        (8, lambda y: nn.functional.group_norm(y + 300, 2)),
    ],
    ids=["one channel", "the model's own order", "group_norm far from zero"],
)
@torch.no_grad()
def test_what_follows_a_convolution_does_not_depend_on_its_order(channels, function):
    (original, model), x = pair(Then(channels, function)), torch.randn(2, 4, 16, 16)
    assert_close(model(x), original(x), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("before", "after"), [(0, "same"), ("same", "valid"), ("same", 2)])
@torch.no_grad()
def test_padding_may_be_set_later(before, after):
    (original, model), x = pair(nn.Conv2d(4, 4, 3, padding=before)), torch.randn(2, 4, 6, 6)
    original.padding = model.padding = after
    assert_close(model(x), original(x))


def test_the_operators_keep_pytorchs_rules():
    x, weight = torch.randn(2, 4, 5, 5), torch.randn(4, 4, 3, 3, requires_grad=True)
    checks = "test_faketensor", "test_autograd_registration", "test_aot_dispatch_dynamic"
    for images in (x, x.contiguous(memory_format=torch.channels_last)):
        arguments = images, weight, None, None, "relu", [], [1, 2], [1, 0, 2, 1], [1, 1], 1, False
        torch.library.opcheck(torch.ops.tilejit.conv2d, arguments, test_utils=checks)


def test_the_operators_keep_the_arguments_that_exported_programs_hold():
    operators = (getattr(torch.ops.tilejit, name).default for name in ("linear", "conv2d", "embedding"))
    assert [str(each._schema) for each in operators] == OPERATORS_VERSION_1.read_text().splitlines()


def test_the_docstring():
    examples = doctest.DocTestFinder().find(accelerate)
    assert [doctest.DocTestRunner().run(each).failed for each in examples] == [0]


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_layers_are_those_of_quantize(bits):
    (original, model), x = pair(nn.Linear(64, 16), bits=bits), torch.randn(3, 64)
    expected = kernels.gemm(x, kernels.quantize(original.weight.T, bits), bias=original.bias)
    assert model(x).tolist() == expected.tolist()
    with torch.inference_mode():
        assert model(x).tolist() == expected.tolist()
    original.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="layer '0'"):
        accelerate(nn.Sequential(original), bits)
    assert type(original) is nn.Linear


@torch.no_grad()
def test_fast_reaches_the_packed_weights():
    (original, model), x = pair(nn.Linear(16, 16), fast=True), torch.randn(3, 16)
    original.weight.neg_(), model.weight.neg_()
    assert_close(model(x), original(x))
    assert model._snapshot.packed.fast and not accelerate(model)._snapshot.packed.fast
    assert accelerate(nn.Conv2d(4, 4, 3), fast=True)._snapshot.packed.fast


def fused_step(model):
    model[0].weight.grad = torch.ones(16, 16)
    torch.optim.SGD([model[0].weight], lr=0.1, fused=True).step()


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "through data": lambda model: model[0].weight.data[3].add_(1),
    "bias": lambda model: model[0].bias.data.add_(1),
    "new data": lambda model: setattr(model[0].weight, "data", model[2].weight.data),
    "transposed data": lambda model: setattr(model[0].weight, "data", model[0].weight.data.T),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(torch.eye(16))),
    "state": lambda model: model.load_state_dict({k: -v for k, v in model.state_dict().items()}),
    "assigned state": lambda model: model.load_state_dict({k: -v for k, v in model.state_dict().items()}, assign=True),
    "optimizer": fused_step,
    "there and back": lambda model: model.to(torch.bfloat16).to(torch.float32),
    "activation": lambda model: model.__setitem__(1, nn.Tanh()),
    "pruning": lambda model: torch.nn.utils.prune.l1_unstructured(model[0], "weight", 0.5),
    "parametrization": lambda model: torch.nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Tanh()),
    "hook": lambda model: model[0].register_forward_hook(lambda module, inputs, output: output - 1),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_change_is_never_missed(change):
    pytest.importorskip("torch.nn.utils.prune")
    (original, model), x = pair(network()), torch.randn(3, 16)
    before = model(x)
    change(original), change(model)
    for _ in range(2):
        assert_close(model(x), original(x))
    assert not torch.equal(model(x), before)


@torch.inference_mode()
def test_a_write_reaches_every_layer_that_shares_an_inference_weight():
    original = network()
    original[2].weight = original[0].weight
    (original, model), x = pair(original), torch.randn(3, 16)
    for _ in range(3):
        assert_close(model(x), original(x))
        original[0].weight.add_(0.1), model[0].weight.add_(0.1)


@torch.no_grad()
def test_weights_that_numpy_can_write_to_are_not_packed():
    (original, model), x = pair(network()), torch.randn(3, 16)
    arrays = [each[0].weight.detach().numpy() for each in (original, model)]
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="shared with NumPy"):
            assert_close(model(x), original(x))
        for array in arrays:
            array += 0.1
    assert_close(accelerate(model)(x), original(x))


@torch.no_grad()
def test_a_write_through_a_kept_pointer_is_seen_after_one_through_pytorch():
    (original, model), x = pair(nn.Linear(16, 16)), torch.randn(3, 16)
    for each in (original, model):
        alias = torch.from_dlpack(each.weight.detach())
        each(x), alias.add_(1), each.weight.data.mul_(1)
    assert_close(model(x), original(x))


def test_gradients_are_pytorchs():
    found = []
    for model in pair(nn.Sequential(network(), nn.Linear(16, 16), nn.PReLU(16))):
        x = torch.linspace(-3, 3, 48).reshape(3, 16).requires_grad_()
        (first,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        first.square().sum().backward()
        found.append([first, x.grad, *(parameter.grad for parameter in model.parameters())])
        model.requires_grad_(False)
        found[-1] += [torch.func.jvp(model, (x,), (x,))[1], torch.vmap(model)(x[None]), torch.func.jacrev(model)(x)]
        with torch.autograd.forward_ad.dual_level():
            dual = model(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))
            found[-1].append(torch.autograd.forward_ad.unpack_dual(dual).tangent)
    assert_close(*found)


def test_a_frozen_layers_input_may_be_overwritten_and_its_hooks_run_once():
    found = []
    for model in pair(nn.Linear(16, 16).requires_grad_(False)):
        x = torch.linspace(-3, 3, 48).reshape(3, 16).requires_grad_()
        x.register_hook(lambda gradient: 2 * gradient)
        with torch.autograd.graph.save_on_cpu():
            hidden = x * 3
            hidden += model(hidden)
            (hidden + model.requires_grad_()(x)).sum().backward()
        found.append(x.grad)
    assert_close(*found)


@torch.no_grad()
def test_what_the_kernels_do_not_serve_is_left_to_pytorch():
    (original, model), x = pair(network()), torch.randn(3, 16)
    with torch.autocast("cpu"):
        assert_close(model(x), original(x))
    for traced in (torch.jit.trace(model, x), torch.fx.symbolic_trace(model)):
        assert_close(traced(-x), original(-x))
    assert_close(model(x.to_sparse()), original(x))
    assert model.to("meta")(x.to("meta")).shape == (3, 16)


def reloaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@torch.no_grad()
def test_copies_and_pickles():
    (original, model), x = pair(network()), torch.randn(3, 16)
    assert list(model.state_dict()) == list(original.state_dict())
    model[0].load_state_dict(reloaded(model[0].state_dict()), assign=True)
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), reloaded(model), model):
        assert_close(each(x), original(x))
    assert_close(model[:1](x), original[:1](x))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_compiled_and_exported_graphs_use_the_operators_and_see_changes(needs_gradient):
    (original, model), x, file = pair(network()), torch.randn(3, 16), io.BytesIO()
    with torch.set_grad_enabled(needs_gradient):
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
        assert str(program.graph).count("tilejit.linear") == 2 and "relu.default" not in str(program.graph)
        for _ in range(2):
            assert_close(compiled(x), original(x))
            assert_close(program.module()(x[1:]), original(x[1:]))
            original[0].weight.data.add_(0.1), model[0].weight.data.add_(0.1)
        assert "tilejit::linear" in operators_in(compiled, x)
        if needs_gradient:
            compiled(x).sum().backward(), original(x).sum().backward()
            assert_close(model[0].weight.grad, original[0].weight.grad)
        torch.export.save(program, file)
        assert_close(accelerate(torch.export.load(file).module())(x), original(x))


@torch.no_grad()
def test_a_small_gpt2():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    (original, model), tokens = pair(transformers.GPT2LMHeadModel(config).eval()), torch.arange(9)[None]
    assert_close(model(tokens).logits, original(tokens).logits)
    assert not {"aten::addmm", "aten::linear", "tilejit::linear"} & operators_in(model, tokens)
    assert model.lm_head.weight is model.transformer.wte.weight
    program = torch.export.export(model.transformer.wte, (tokens,))
    assert "tilejit.embedding" in str(program.graph)
    assert_close(program.module()(tokens), original.transformer.wte(tokens))


@torch.no_grad()
def check_threads():
    torch.set_num_threads(2)
    model, x = accelerate(nn.Linear(512, 512)), torch.randn(300, 512)
    result = model(x)
    assert pool().other_team and not pool().started
    if os.fork() == 0:  # GCC's OpenMP would hang here
        os._exit(not np.array_equal(kernels.gemm(x, model._snapshot.packed, bias=model.bias, threads=2), result))
    torch.set_num_threads(1)
    assert torch.equal(model(x), result) and not pool().started and os.wait()[1] == 0


@needs_linux
@pytest.mark.skipif(hwinfo.usable_cpus() < 2, reason="needs two CPUs")
def test_products_run_on_pytorchs_threads_with_the_same_bits():
    run(check_threads, TILEJIT_NUM_THREADS=2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_pytorchs_own_encoder_uses_the_layers():
    layer = nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True)
    model, fast = pair(nn.TransformerEncoder(layer, 2).eval())
    x, padding = torch.randn(2, 7, 64), torch.arange(7) >= torch.tensor([[7], [4]])
    assert_close(fast(x), model(x))
    assert_close(fast(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))
    assert 0.001 < (accelerate(fast, bits=4)(x) - model(x)).abs().max() < 0.5
    error = fast(x, src_key_padding_mask=padding) - model(x, src_key_padding_mask=padding)
    assert 0.001 < error.abs().max() < 0.5
    assert str(fast.layers[0].linear1).startswith("tilejit.Linear(")


@torch.no_grad()
def test_parameters_in_one_flat_vector_are_packed_once_and_follow_it():
    model, fast = pair(nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(16, 3)))
    x, flat = torch.randn(2, 2, 4, 4), nn.utils.parameters_to_vector(model.parameters())
    for each in model, fast:
        nn.utils.vector_to_parameters(vector := flat.clone(), each.parameters())
    assert_close(fast(x), model(x))
    packed = fast[2]._snapshot.packed
    assert_close(fast(x), model(x))
    assert fast[2]._snapshot.packed is packed
    vector.zero_()
    assert not fast(x).any()

"""The real models give the results of NumPy, and of PyTorch where that is installed."""

import importlib.util
import math
import re
import runpy
import sys
from pathlib import Path

import find_faces
import kalman_bank
import minilm
import numpy as np
import pytest
import quantum_circuit
import resnet18
import shortest_paths
import smollm2
from face_networks import POOLS, SHA256, Network, NumpyNetwork
from numpy.testing import assert_allclose
from PIL import Image
from scipy.sparse.csgraph import floyd_warshall
from skimage.data import astronaut, chelsea, coffee

ROOT = Path(__file__).parents[1]
FACE, LEFT_EYE = (182, 59, 268, 174), (203, 100)
SENTENCES = [*minilm.SENTENCES, "", "Größe: 5 µm, 東京!", "The quick brown fox jumps over the lazy dog. " * 9]


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


@pytest.fixture(scope="module")
def networks():
    return [Network(name) for name in POOLS]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("pnet", [(1, 12, 12), (1, 170, 13), (1, 171, 31), (2, 333, 20)]),
        ("rnet", [(0, 24, 24), (1, 24, 24), (201, 24, 24)]),
        ("onet", [(0, 48, 48), (3, 48, 48)]),
    ],
    ids=POOLS,
)
def test_each_face_network_matches_numpy(name, shapes):
    network, fast, reference = Network(name), Network(name, fast=True), NumpyNetwork(name)
    for shape in shapes:
        x = np.random.default_rng(0).uniform(-1, 1, (*shape, 3)).astype(np.float32)
        ours, expected = network(x), reference(x)
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        assert_allclose([ours, fast(x)], [expected] * 2, atol=1e-4)


def test_other_weights_are_never_unpickled(monkeypatch):
    monkeypatch.setitem(SHA256, "pnet", SHA256["rnet"])
    with pytest.raises(ValueError, match="not the file"):
        Network("pnet")


def test_the_face_is_drawn(tmp_path, capsys):
    find_faces.main(["--output", str(tmp_path / "faces.png")])
    assert "Drew 1 " in capsys.readouterr().out
    pixels = np.asarray(Image.open(tmp_path / "faces.png"))
    rows, columns = np.nonzero((pixels == (0, 255, 0)).all(axis=2))
    assert_allclose([columns.min(), rows.min(), columns.max(), rows.max()], FACE, atol=4)
    assert pixels[LEFT_EYE[::-1]].tolist() == [255, 0, 0]


@pytest.mark.parametrize("size", [(5, 5), (90, 60)])
def test_a_blank_picture_has_no_faces(networks, size):
    boxes, scores, landmarks = find_faces.find_faces(Image.new("RGB", size), *networks)
    assert (boxes.shape, scores.shape, landmarks.shape) == ((0, 4), (0,), (0, 5, 2))


@needs("torch")
def test_pytorch_finds_the_same_faces(networks):
    from torch_references import TorchNetwork

    head = astronaut()[:250, 100:350]
    photo = Image.fromarray(np.hstack([head, head[:, ::-1]]))
    ours, theirs = find_faces.find_faces(photo, *networks), find_faces.find_faces(photo, *map(TorchNetwork, POOLS))
    assert len(ours[0]) == 2
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, atol=1e-2)


@pytest.fixture(scope="module")
def resnet_weights():
    try:
        return resnet18.read_weights()
    except OSError as error:
        pytest.skip(f"cannot download {resnet18.MODEL}: {error}")


def test_resnet18_names_a_cat_and_a_coffee(resnet_weights, tmp_path, capsys):
    resnet18.main([])
    assert "cat" in capsys.readouterr().out.splitlines()[0]
    Image.fromarray(coffee()).save(tmp_path / "photo.jpg")
    resnet18.main([str(tmp_path / "photo.jpg")])
    assert "espresso" in capsys.readouterr().out.splitlines()[0]


def test_fast_resnet18_has_the_same_top_five(resnet_weights):
    x = np.stack([resnet18.prepared(Image.fromarray(photo())) for photo in (astronaut, chelsea, coffee)])
    default, fast = (resnet18.ResNet18(resnet_weights, fast)(x) for fast in (False, True))
    assert np.argsort(-fast)[:, :5].tolist() == np.argsort(-default)[:, :5].tolist()
    assert 0 < abs(fast - default).max() < 1e-4


@needs("torch")
def test_resnet18_gives_pytorchs_logits(resnet_weights):
    from torch_references import resnet18_logits

    x = np.stack([resnet18.prepared(Image.fromarray(photo())) for photo in (astronaut, chelsea)])
    assert_allclose(resnet18.ResNet18(resnet_weights)(x), resnet18_logits(resnet_weights, x), atol=1e-4)


@pytest.fixture(scope="module")
def downloaded():
    try:
        return minilm.read_weights(), minilm.tokenize(SENTENCES)
    except OSError as error:
        pytest.skip(f"cannot download {minilm.MODEL}: {error}")


def embed_with_numpy(weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    words, places, types = (weights[f"embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type"))
    x = norm(words[tokens].astype(float) + places[: len(tokens)] + types[0], "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(6)):
        names = (f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))
        q, k, v = (linear(x, name).reshape(-1, 12, 32).swapaxes(0, 1) for name in names)
        scores = np.exp(q @ k.swapaxes(-1, -2) / math.sqrt(32))
        context = np.hstack(scores / scores.sum(axis=2, keepdims=True) @ v)
        x = norm(x + linear(context, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = linear(x, f"{layer}.intermediate.dense")
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return x.sum(axis=0) / np.linalg.norm(x.sum(axis=0))


def check_every_precision(weights, tokens, expected):
    for precision, least in {"float32": 0.9999, "bfloat16": 0.999, "int8": 0.99}.items():
        cosines = (minilm.MiniLM(weights, precision)(tokens) * expected).sum(axis=1)
        assert_allclose(cosines, 1, atol=1 - least, rtol=0, err_msg=precision)


def test_minilm_matches_numpy(downloaded):
    weights, tokens = downloaded
    check_every_precision(weights, tokens, [embed_with_numpy(weights, each) for each in tokens])


def test_minilm_prints_which_sentences_are_alike(downloaded, capsys):
    minilm.main([])
    likenesses = np.array(re.findall(r"^ +(\S+)  ", capsys.readouterr().out, re.MULTILINE), float)
    assert_allclose(likenesses.reshape(3, 3), [[1, 0.51, -0.02]] * 3, atol=0.03)


@needs("torch")
@needs("transformers")
def test_transformers_works_in_the_same_process_and_agrees(downloaded, monkeypatch):
    from torch_references import embed

    # `python -m pytest` puts the checkout on the path, which no installation does.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()])
    check_every_precision(*downloaded, embed(SENTENCES))


def test_kmeans_finds_separate_clusters():
    names = runpy.run_path(str(ROOT / "examples" / "kmeans.py"), run_name="__main__")
    assert np.bincount(names["groups"]).tolist() == [5000] * 8
    np.testing.assert_allclose(names["found"][names["groups"][::5000]], names["places"], atol=0.1)


PROMPT = "The capital of France is"
# From `transformers` in float32, as the last test shows.
CONTINUATION = " the capital of the country.\n\nThe capital of France is"


@pytest.fixture(scope="module")
def language_model():
    try:
        return smollm2.SmolLM2(smollm2.read_weights("float32"), np.float32), smollm2.read_tokenizer()
    except OSError as error:
        pytest.skip(f"cannot download {smollm2.MODEL}: {error}")


def test_smollm2_reads_a_text_alike_whole_and_in_pieces(language_model, monkeypatch):
    model, tokenizer = language_model
    model.length, prompt = 0, tokenizer.encode(PROMPT).ids
    generated = list(model.generate(prompt, 13))
    assert tokenizer.decode(generated) == CONTINUATION
    last = model(generated[-1:])
    monkeypatch.setattr(smollm2, "CHUNK", 7)
    model.length = 0
    every = model(prompt + generated, every=True)
    assert every.argmax(axis=1)[len(prompt) - 1 : -1].tolist() == generated
    assert_allclose(every[-1], last, atol=1e-3)


def test_smollm2_prints_a_continuation_at_8_bits(language_model, capsys):
    smollm2.main(["One, two, three, four,", "--tokens", "4"])
    assert capsys.readouterr().out.startswith("One, two, three, four, five, six,")


def test_smollm2_runs_from_a_gguf_file_and_from_saved_weights(language_model, tmp_path, capsys):
    """The file has the names and the order of rows that llama.cpp's converter gives."""
    import gguf
    from safetensors.numpy import load_file

    source, saved, kind = str(tmp_path / "model.gguf"), str(tmp_path / "saved"), gguf.GGMLQuantizationType.Q8_0
    writer, names = gguf.GGUFWriter(source, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, smollm2.LAYERS)
    for name, w in load_file(smollm2.download("model.safetensors")).items():
        w, new_name = w.astype(np.float32), names.get_name(name, try_suffixes=(".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            w = w.reshape(-1, 2, smollm2.HALF, w.shape[1]).swapaxes(1, 2).reshape(w.shape)
        writer.add_tensor(
            new_name, gguf.quantize(w, kind) if w.ndim == 2 else w, raw_dtype=kind if w.ndim == 2 else None
        )
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    for options in (["--weights", source, "--save", saved], ["--weights", saved]):
        smollm2.main(["One, two, three, four,", "--tokens", "4", *options])
        assert capsys.readouterr().out.startswith("One, two, three, four, five, six,")


@needs("torch")
@needs("transformers")
def test_smollm2_gives_pytorchs_greedy_tokens(language_model, monkeypatch):
    from torch_references import next_token_logits

    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()])
    model, tokenizer = language_model
    for text in PROMPT, "def fibonacci(n):", " ".join(SENTENCES):
        model.length, prompt = 0, tokenizer.encode(text).ids
        generated = list(model.generate(prompt, 40))
        expected = next_token_logits(prompt + generated)[len(prompt) - 1 :]
        assert len(generated) == 40 and generated == expected[:-1].argmax(axis=1).tolist()
        assert_allclose(model(generated[-1:]), expected[-1], atol=1e-3)


def test_the_quantum_circuit_matches_numpy(capsys):
    quantum_circuit.main(qubits=8, gates=10)
    assert "overlap by 1.0000" in capsys.readouterr().out


def test_the_kalman_bank_matches_numpy_in_float64(capsys):
    arguments = kalman_bank.moving_objects(filters=45, steps=30)
    expected = kalman_bank.with_numpy(*(each.astype(float) for each in arguments))
    assert_allclose(kalman_bank.track(*arguments), expected, atol=1e-4)
    kalman_bank.main(filters=3)
    assert len({line.partition("velocity")[2] for line in capsys.readouterr().out.splitlines()}) == 1


@pytest.mark.parametrize("nodes", [1, 64, 151])
def test_shortest_paths_match_scipy(nodes):
    random = np.random.default_rng(nodes)
    lengths = np.where(random.random((nodes, nodes)) < 1 / nodes, random.integers(50, 999, (nodes, nodes)), np.inf)
    np.fill_diagonal(lengths[:, 1:], 1)  # the longest paths then have as many edges as there are nodes
    assert (shortest_paths.shortest_paths(lengths) == floyd_warshall(lengths)).all()


def test_shortest_paths_prints_numpys_longest(capsys):
    shortest_paths.main(nodes=70)
    assert len({line.split()[-1] for line in capsys.readouterr().out.splitlines()}) == 1

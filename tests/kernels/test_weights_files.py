"""`save` and `load`: mapped where the layout suits, packed again where not, and refused when damaged."""

import json
import os
import pickle
import zlib
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from harness import pickles, reference
from harness.arrays import ALL_TYPES, random_values
from harness.processes import needs_posix, run

from tilejit import hwinfo, kernels

pytestmark = pytest.mark.kernel

PACKED = kernels.PackedMatrix | kernels.PackedFilters


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def model():
    rng, weights = np.random.default_rng(0), {}
    for dtype in map(np.dtype, (*ALL_TYPES, "complex128")):
        values = random_values(rng, (2101, 70), dtype) if dtype.kind != "c" else rng.random((600, 9)) * (1 + 2j)
        weights |= {f"{dtype} array": values[:3, :1].T, f"{dtype}": kernels.pack(values)}
    b = rng.standard_normal((2101, 150), np.float32)
    weights |= {f"{bits}/{block}": kernels.quantize(b, bits, block) for bits, block in ((8, None), (8, 16), (4, 128))}
    weights |= {f"{shape}": kernels.quantize(np.ones(shape)) for shape in ((0, 3), (3, 0), (1, 1))}
    for shape, groups in (
        ((70, 6, 3, 2), 1),
        ((6, 3, 1, 1), 2),
        ((40, 1, 3, 3), 40),
        ((32, 8, 3, 3), 4),
        ((0, 1, 1, 1), 1),
    ):
        weights |= {
            f"{shape} {dtype}": kernels.pack_filters(rng.random(shape), groups, dtype) for dtype in ("f4", "bfloat16")
        }
    return weights | pickles.newer_kinds() | {"": np.float32(3), "ünï\ncode": np.ones((0, 2))}


def check_model(path):
    loaded, expected = kernels.load(path), model()
    assert list(loaded) == list(expected)
    for name, value in expected.items():
        if isinstance(value, PACKED):
            assert repr(loaded[name]) == repr(value) and loaded[name]._panels.layout == value._panels.layout
            assert loaded[name]._panels.data.tobytes() == value._panels.data.tobytes()
        else:
            reference.assert_same(loaded[name], np.asarray(value))
            assert loaded[name].flags.aligned and not loaded[name].flags.writeable
    return loaded


def test_weights_are_mapped_and_come_back_the_same(path):
    kernels.save(path, model())
    loaded = check_model(path)
    matrices = [each for each in loaded.values() if isinstance(each, PACKED) and each.nbytes]
    assert not any(each._panels.data.flags.writeable for each in matrices)
    a, packed = np.ones((1, 2101), np.float32), loaded["4/128"]
    reference.assert_same(a @ packed, a @ pickle.loads(pickle.dumps(packed)))
    x, filters = np.ones((1, 3, 2, 6), np.float32), loaded["(70, 6, 3, 2) f4"]
    reference.assert_same(kernels.conv2d(x, filters), kernels.conv2d(x, kernels.pack_filters(filters)))


def check_and_save_again(path):
    check_model(path)
    kernels.save(path, model())


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_another_cpu_packs_them_again(path, isa):
    if not hwinfo.CpuFeatures.from_isa(isa).names <= hwinfo.target_features().names:
        pytest.skip(f"this CPU lacks {isa}")
    kernels.save(path, model())
    run(check_and_save_again, str(path), TILEJIT_ISA=isa)
    check_model(path)


def test_files_of_version_1_still_load():
    pickles.check_saved(pickles.FILE_VERSION_1)


def test_the_safetensors_package_reads_a_file_and_may_rewrite_it(path):
    library = pytest.importorskip("safetensors.numpy")
    kernels.save(path, {"w": kernels.pack(np.eye(3)), "bias": np.float32([1, 2, 3]), "b": np.int8([1])})
    tensors, metadata = library.load_file(path), header_of(path.read_bytes())[0]["__metadata__"]
    assert tensors["bias"].tolist() == [1, 2, 3]
    library.save_file(tensors, path, metadata)
    assert (np.ones(3) @ kernels.load(path)["w"]).tolist() == [1, 1, 1]
    library.save_file(tensors, path)
    with pytest.raises(ValueError, match=r"kernels\.save did not write it"):
        kernels.load(path)


def test_saving_over_a_mapped_file_leaves_its_weights_valid(path):
    kernels.save(path, {"w": kernels.pack(np.ones((300, 300)))})
    old = kernels.load(path)
    kernels.save(path, old)
    kernels.save(path, {})
    assert (old["w"].unpack() == 1).all() and kernels.load(path) == {}


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    kernels.save(path, {"old": np.ones(1)})
    for weights in ({"w": None}, {3: np.ones(1)}, {"__metadata__": np.ones(1)}, {"w": "text"}, [np.ones(1)]):
        with pytest.raises(TypeError, match="weights"):
            kernels.save(path, weights)

    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        kernels.save(path, {"new": np.ones(1)})
    assert list(path.parent.iterdir()) == [path] and list(kernels.load(path)) == ["old"]


@needs_posix
def test_saving_keeps_a_link_and_the_mode(path):
    kernels.save(path, {})
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    kernels.save(link, {"new": np.ones(1)})
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and list(kernels.load(path)) == ["new"]


def header_of(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def rewrite(path, header, data):
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    path.unlink()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_a_changed_or_missing_byte_is_refused_or_changes_nothing(path):
    weights = {"w": kernels.quantize(np.arange(80.0).reshape(40, 2), 4), "bias": np.arange(3.0)}
    kernels.save(path, weights)
    good = path.read_bytes()
    text_end = good.index(b"   ")
    for at in (*range(text_end + 2), *range(text_end, len(good), 41), len(good) - 1):
        path.unlink()
        path.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        try:
            loaded = kernels.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert (loaded["w"].unpack() == weights["w"].unpack()).all() and loaded["bias"].tolist() == [0, 1, 2]
    for size, message in ((0, "empty"), (5, "not a safetensors"), (100, "truncated"), (len(good) - 1, "truncated")):
        path.unlink()
        path.write_bytes(good[:size])
        with pytest.raises(ValueError, match=message):
            kernels.load(path)


def test_a_false_description_with_a_right_checksum_never_outgrows_its_bytes(path):
    filters, b = kernels.pack_filters(np.ones((6, 2, 3, 3)), 2), np.ones((40, 70))
    kernels.save(path, {"q": kernels.quantize(b, 4), "i": kernels.pack(b.astype(int)), "f": filters})
    header, data = header_of(path.read_bytes())
    good, refused = json.loads(header["__metadata__"]["entries"]), 0
    lies = (None, -1, 0, 1, 2, 3, 8, 16, 129, 1 << 40, 1 << 70, 4.0, True, "int8", "alias", "array", [], [41, 700], {})
    for name, field, lie in product(good, good["q"] | good["f"], (*lies, [60, 2, 3, 3])):
        text = json.dumps(good | {name: good[name] | {field: lie}})
        header["__metadata__"] |= {"entries": text, "checksum": str(zlib.crc32(text.encode()))}
        rewrite(path, header, data)
        refused += 1
        with suppress(ValueError):
            packed = kernels.load(path)[name]
            refused -= 1
            assert packed._panels.data.size >= packed.nbytes
    assert refused > 380  # how many lies are harmless depends on the layout


def test_a_newer_file_is_refused(path):
    header, data = header_of(pickles.FILE_VERSION_1.read_bytes())
    header["__metadata__"]["version"] = "2"
    path.touch()
    rewrite(path, header, data)
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        kernels.load(path)

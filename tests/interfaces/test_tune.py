"""`tune`: its search, its file, and that it never changes a bit. Times come from a stand-in for the stopwatch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tilejit import kernels
from tilejit.kernels.matmul.planning import tuned, tuning_file
from tilejit.kernels.matmul.planning.tuning_file import Preference
from tilejit.kernels.measuring.workloads import made_up_product
from tilejit.kernels.runtime import plan_cache
from tilejit.kernels.runtime.builtin import dry_run
from tilejit.kernels.tuning import search

pytestmark = pytest.mark.kernel

SHAPE = 48, 64, 64
CALL = made_up_product(SHAPE)
VERSION_1 = Path(__file__).with_name("tuning-version-1.json").read_bytes()


@pytest.fixture(autouse=True)
def own_tuning_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning_file, "folder", lambda: tmp_path / "tuning")
    yield
    kernels.clear_tuning()


def plan():
    return kernels.explain("gemm", *CALL.arguments.values())


def rig(monkeypatch, seconds):
    """Have one tile that is not the default take `seconds`, and the others 1. Gives that tile."""
    algorithm = CALL.dry_run().kernel_set.algorithm
    favourite = next(tile for tile in tuned.tiles_for(algorithm) if tile != algorithm.variant)

    def least_time(call, _):
        call()
        return seconds if CALL.dry_run().kernel_set.algorithm.variant == favourite else 1

    monkeypatch.setattr(search, "least_time", least_time)
    return favourite


def test_a_clear_winner_is_used_stored_and_cleared(monkeypatch, capsys):
    default, favourite = plan().variant, rig(monkeypatch, 0.8)
    tuning = kernels.tune([SHAPE, (1, 4096, 1)])
    assert "tuning" in capsys.readouterr().err
    assert (plan().variant, plan().tuned, tuning.calls[0].gain) == (favourite, True, 1.25)
    assert "1.25x" in str(tuning) and "no tile to choose" in tuning._repr_html_()
    assert list(tuning_file.read().values()) == [Preference(favourite, 0)]
    assert os.name != "posix" or tuning.path.stat().st_mode & 0o077 == 0
    kernels.clear_tuning()
    assert plan().variant == default and not tuning.path.exists()


def test_a_short_product_does_not_keep_its_old_plan():
    short = made_up_product((12, 16, 64))
    algorithm = short.dry_run().kernel_set.algorithm
    kernels.clear_tuning()
    short.run()
    assert any(plan_cache._table().hashes)
    search.prefer(tuned.key_of(algorithm), Preference(tuned.tiles_for(algorithm)[-1], 0))
    assert not any(plan_cache._table().hashes)


def test_a_narrow_win_keeps_the_default_and_drops_an_old_winner_only(monkeypatch):
    tuning_file.write(tuning_file.decode(VERSION_1) | {"another call": Preference(plan().variant, 64)})
    rig(monkeypatch, 0.8)
    kernels.tune(SHAPE, progress=False)
    monkeypatch.setattr(search, "CLEAR_GAIN", 1.3)
    assert not kernels.tune(SHAPE, progress=False).calls[0].is_stored and not plan().tuned
    assert "another call" in tuning_file.read()
    assert tuned.key_of(CALL.dry_run().kernel_set.algorithm) not in tuning_file.read()


def test_own_call_leaves_out_alone_and_save_false_writes_nothing():
    out = np.ones((48, 64), np.float32)
    tuning = kernels.tune("gemm", *CALL.arguments.values(), out=out, seconds=0, save=False, progress=False)
    assert (out == 1).all() and tuning.path is None and not tuning_file.folder().exists()
    assert {trial.variant for trial in tuning.calls[0].trials} == set(
        tuned.tiles_for(CALL.dry_run().kernel_set.algorithm)
    )


def test_an_interruption_leaves_no_candidate_in_force(monkeypatch):
    def interrupt(call, seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "least_time", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kernels.tune(SHAPE, progress=False)
    assert not plan().tuned


@pytest.mark.parametrize(
    ("shape", "dtype", "packed"), [((120, 1100, 384), np.float32, False), ((4, 600, 130), "bfloat16", True)]
)
def test_every_candidate_gives_the_same_bits(shape, dtype, packed):
    call = made_up_product(shape, dtype, packed, threads=2)
    expected, algorithm = call.run(), call.dry_run().kernel_set.algorithm
    for tile in tuned.tiles_for(algorithm):
        for columns in (0, 1):
            search.prefer(tuned.key_of(algorithm), Preference(tile, columns))
            assert dry_run("gemm", **call.arguments).kernel_set.algorithm.variant == tile
            assert call.run().tobytes() == expected.tobytes()


@pytest.mark.parametrize("what", [[(4, 4)], [(4, 0, 4)], 64, [(4, 4.5, 4)], "matmul"])
def test_bad_shapes_are_refused(what):
    with pytest.raises((TypeError, ValueError), match=r"shape|op is"):
        kernels.tune(what)
    assert not tuning_file.folder().exists()


def in_new_process(folder, content):
    """The plan that a process with this tuning file gets, and its warnings."""
    program = (
        "import pathlib, sys, numpy as np; from tilejit import kernels\n"
        "from tilejit.kernels.matmul.planning import tuning_file\n"
        "tuning_file.folder = lambda: pathlib.Path(sys.argv[1])\n"
        "tuning_file.path().write_bytes(sys.stdin.buffer.read())\n"
        "a = np.ones((64, 64), np.float32); plan = kernels.explain('gemm', a[:48], a)\n"
        "print(plan.variant, plan.blocking.columns, plan.tuned, kernels.gemm(a[:48], a).min())"
    )
    environment = os.environ | {"TILEJIT_ISA": "portable"}
    done = subprocess.run([sys.executable, "-c", program, folder], input=content, env=environment, capture_output=True)
    return done.stdout.decode().split(), done.stderr.decode()


def test_a_later_process_follows_a_version_1_file(tmp_path):
    assert in_new_process(tmp_path, VERSION_1) == (["f32_gemm_portable_3x12", "24", "True", "64.0"], "")


def test_a_damaged_file_is_reported_once_and_ignored(tmp_path):
    words, errors = in_new_process(tmp_path, VERSION_1[:150])
    assert words[2:] == ["False", "64.0"] and errors.count("RuntimeWarning: ignoring the tuning file") == 1


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"\xff\xfe\x00", b"[]", b"[" * 100_000, b'{"version": 1}', b'{"version": 1, "winners": {"x": 3}}'),
        *(VERSION_1.replace(b"24", wrong) for wrong in (b"-24", b"2.4", b'"24"', b"true", b"NaN")),
    ],
    ids=lambda content: repr(content[-12:]),
)
def test_damage_is_a_value_error(content):
    with pytest.raises(ValueError):
        tuning_file.decode(content)


def test_harmless_changes_are_read_and_unknown_or_unfit_variants_are_passed_over():
    text, winners = VERSION_1.decode(), tuning_file.decode(VERSION_1)
    assert tuning_file.decode(text.replace("\n", "\r\n").encode("utf-8-sig")) == winners
    assert len(tuning_file.decode(VERSION_1.replace(b"3x12", b"9x99"))) == len(winners) - 1
    search.prefer(tuned.key_of(CALL.dry_run().kernel_set.algorithm), Preference(kernels.variants("gemm", "f8")[0], 0))
    assert not plan().tuned


def test_a_damaged_file_is_replaced_but_a_newer_one_is_kept(monkeypatch):
    rig(monkeypatch, 0.8)
    tuning_file.write({})
    tuning_file.path().write_text("{")
    assert json.loads(kernels.tune(SHAPE, progress=False).path.read_text())["winners"]
    tuning_file.path().write_text('{"version": 2}')
    with pytest.warns(RuntimeWarning, match="has version 2"):
        assert kernels.tune(SHAPE, progress=False).path is None
    assert tuning_file.path().read_text() == '{"version": 2}' and plan().tuned

"""`warmup`, `python -m tilejit.kernels`, and what importing the package costs."""

import subprocess
import sys

import pytest

from tilejit import hwinfo, kernels
from tilejit.kernels.__main__ import main
from tilejit.kernels.runtime.operation import OPERATIONS


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def cache(tmp_path, monkeypatch):
    kernels.warmup((6, 8, 16), progress=False)  # into the shared cache, which other tests profit from
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_after_warmup_a_new_process_compiles_nothing_and_imports_no_tools(cache, capsys):
    main(["warmup", "300x300x300", "--quiet"])
    assert str(cache) in capsys.readouterr().out
    program = (
        "import sys, numpy as np; from tilejit import kernels\n"
        "kernels.jit.linker._optimised = None\n"
        "a = np.ones((300, 300), np.float32); print(kernels.gemm(a, a.copy(), threads=2).min())\n"
        "print(sorted({'matplotlib', 'ml_dtypes', 'tabulate', 'tqdm', 'tilejit.kernels.tuning'} & {*sys.modules}))"
    )
    assert python(program) == "300.0\n[]\n"
    (cache / "tuning").mkdir()
    (cache / "not ours").touch()
    main(["clear", "code"])
    assert sorted(path.name for path in cache.iterdir()) == ["not ours", "tuning"]
    main(["clear"])
    assert [path.name for path in cache.iterdir()] == ["not ours"]


@pytest.mark.parametrize(
    "call", ['kernels.gemm(a, a, dtype="bfloat16")', 'kernels.prelu(a.astype(__import__("ml_dtypes").bfloat16), 2)']
)
def test_bfloat16_is_taken_up_when_first_met(call):
    program = (
        f"import numpy as np; from tilejit import kernels; a = np.eye(2); c = {call}; print(c.dtype, float(c[0, 0]))"
    )
    assert python(program) == "bfloat16 1.0\n"


def test_warmup_says_when_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(OSError, match="file"):
        kernels.warmup()


def test_everyday_warmup_covers_each_float_operation(monkeypatch):
    planned = []
    monkeypatch.setattr("tilejit.kernels.measuring.workloads.dry_run", lambda op, *_, **__: planned.append(op))
    assert kernels.warmup(progress=False).calls > 10
    assert set(planned) == set(OPERATIONS) - {"qgemm"}


def test_the_demonstration_names_the_cpu_the_variants_and_the_speed(capsys, monkeypatch):
    monkeypatch.setattr("tilejit.kernels.measuring.comparison.compare_workload.__defaults__", (0.0,))
    main([])
    output = capsys.readouterr().out
    assert hwinfo.cpu_name() in output and kernels.variants("prelu", "float32")[0].name in output
    errors = [float(line.split()[-1]) for line in output.splitlines() if line.startswith(("gemm", "prelu"))]
    assert len(errors) == 7 and max(errors) < 1e-3


def test_variants_and_tune(capsys):
    main(["variants", "gemm", "--dtype", "float64", "--all"])
    output = capsys.readouterr().out
    assert "f64_gemm_neon" in output and "f64_gemm_avx2" in output and "prelu" not in output
    main(["tune", "1x4096x1", "--no-save", "--quiet"])
    assert "float32[1x4096]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune 4x4", "not ROWSxDEPTHxCOLUMNS"),
        ("tune 4x4x4 --dtype object", "unsupported type object"),
        ("tune 4x4x4 --threads 0", "threads must be at least 1"),
        ("tune 4x4x4 --seconds nan", "seconds must be"),
        ("warmup 4x4x4 --activation rule", "activation is 'rule'"),
        ("variants --dtype text", "not a NumPy type"),
    ],
)
def test_bad_arguments_get_one_clear_line(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_every_public_name_exists():
    assert all(getattr(kernels, name).__doc__ for name in kernels.__all__ if name != "subgroup")
    assert set(kernels.__all__) <= set(dir(kernels))

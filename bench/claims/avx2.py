"""Held to AVX2: float32 level with OpenBLAS's Haswell kernels, and exact int8 1.4x our own float32."""

from ..cases.case import product
from ..cases.families import SIGNED_BYTES
from ..libraries import OURS
from ..results import mean
from ..tables import table, times
from ..timing.worker import Worker
from .compare import best_times

# Without Numba's two settings, LLVM would bring newer instructions back.
AVX2 = {"TILEJIT_ISA": "avx2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2"}
SHAPES = [(250, 250, 250), (512, 512, 512), (700, 901, 555), (1024, 768, 3072), (1500, 1500, 1500)]


def main() -> None:
    rows, ratios = [], {"float32 over OpenBLAS": [], "int8 over float32": []}
    with (
        Worker("numpy", 1, OPENBLAS_CORETYPE="Haswell") as openblas,
        Worker(OURS, 1, **AVX2) as floats,
        Worker(OURS, 1, **AVX2) as integers,
    ):
        for shape in SHAPES:
            case = product(*shape)
            seconds = best_times(
                {
                    "OpenBLAS": (openblas, case),
                    "float32": (floats, case),
                    "int8": (integers, product(*shape, SIGNED_BYTES)),
                }
            )
            ratios["float32 over OpenBLAS"].append(seconds["OpenBLAS"] / seconds["float32"])
            ratios["int8 over float32"].append(seconds["float32"] / seconds["int8"])
            row = {"m, k, n": str(shape)} | {name: f"{2e-9 * case.work / t:.0f}" for name, t in seconds.items()}
            rows.append(row | {name: times(values[-1]) for name, values in ratios.items()})
    rows.append({"m, k, n": "geometric mean"} | {name: times(mean(values)) for name, values in ratios.items()})
    print(f"Gop/s on one thread\n{table(rows)}")


if __name__ == "__main__":
    main()

"""The one table of libraries.

Each has a module with a generator for every operation that it can run, here or in the folder that the case names. A
generator takes the operands and the thread count and yields the set-ups worth trying; the fastest that gives the right
answer stands for the library.
"""

from dataclasses import dataclass, field
from importlib.util import find_spec

OURS = "tilejit"

# For calls that cannot be given their output: glibc keeps freed blocks, so a new result costs no page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31)}


@dataclass(frozen=True)
class Library:
    name: str
    title: str
    distribution: str
    imports: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def installed(self) -> bool:
        return all(find_spec(module) for module in self.imports)

    def module(self, folder: str) -> str:
        return ".".join(filter(None, (__name__, folder, f"with_{self.name}")))

    def has_setups(self, folder: str) -> bool:
        return find_spec(self.module(folder)) is not None


LIBRARIES = {
    library.name: library
    for library in (
        Library(OURS, "tilejit", "tilejit", ("tilejit",)),
        Library("default", "tilejit's default", "tilejit", ("tilejit",)),
        Library("numpy", "NumPy", "numpy", ("numpy",), KEEP_FREED_MEMORY),
        Library("torch", "PyTorch", "torch", ("torch",), KEEP_FREED_MEMORY),
        Library("onnxruntime", "ONNX Runtime", "onnxruntime", ("onnxruntime", "onnx")),
        Library("xnnpack", "XNNPACK", "ai-edge-litert", ("ai_edge_litert",)),
        Library("openvino", "OpenVINO", "openvino", ("openvino",)),
        Library("jax", "JAX", "jax", ("jax",), KEEP_FREED_MEMORY),
        Library("ncnn", "ncnn", "ncnn", ("ncnn",), KEEP_FREED_MEMORY),
        Library("numkong", "NumKong", "numkong", ("numkong",), KEEP_FREED_MEMORY),
        Library("faiss", "faiss", "faiss-cpu", ("faiss",), KEEP_FREED_MEMORY),
        Library("sklearn", "scikit-learn", "scikit-learn", ("sklearn",), KEEP_FREED_MEMORY),
    )
}

"""Turns LLVM IR into callable machine code, by way of the disk cache.

Code is compiled for the baseline CPU plus exactly the features that it is meant for, never for a CPU's name. So a
variant holds no instruction from a newer set, and a CPU that misreports its name does no harm.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import binding, ir

from ...hwinfo import CpuFeatures
from . import disk_cache
from .compiling import compiling, on_large_stack
from .records import immortal
from .signals import checkpoint

Modules = Sequence[ir.Module | binding.ModuleRef]
BASELINE = CpuFeatures.from_names(())

_loaded: dict[str, int] = {}
_storable: dict[str, bytes] = {}


def _target() -> binding.Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(binding.get_process_triple())


def _new_machine(features: str) -> binding.TargetMachine:
    target = _target()
    relocation = "static" if target.name.startswith("x86") else "default"
    if "vnni" in features:  # LLVM would split vpdpwssd in two for a shorter latency, which a tile of sums hides anyway
        features += ",+fast-dpwssd"
    if "+i8mm" in features or "+bf16" in features:  # on the Neoverse V2, `ldp` takes more slots than two `ldr`
        features += ",+disable-ldp"
    return target.create_target_machine(features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> binding.ExecutionEngine:
    return immortal(binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine("")))


def _optimised(modules: Modules, entry: str, features: CpuFeatures, vectorise: bool) -> binding.ModuleRef:
    machine = _machine(features.llvm_features)
    whole = binding.parse_assembly("")
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for module in modules:
        part = binding.parse_assembly(str(module)) if isinstance(module, ir.Module) else module.clone()
        part.triple, part.data_layout = whole.triple, whole.data_layout
        for function in part.functions:  # a function that nothing has called yet would be dropped by the link
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "weak_odr"
        whole.link_in(part)
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name != entry and not value.name.startswith("llvm."):
            value.linkage = "internal"
    whole.verify()
    # Control code gains nothing from the second level, and a first call has to wait for it.
    options = binding.create_pipeline_tuning_options(speed_level=1 if features is BASELINE else 2)
    options.loop_unrolling = options.slp_vectorization = options.loop_interleaving = False
    options.loop_vectorization = vectorise

    def optimise() -> None:
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(whole, passes)

    # The vectoriser comes after the inliner, so the vector functions that it calls are inlined by a second run.
    for _ in range(1 + any(each.name == "llvm.compiler.used" for each in whole.global_variables)):
        checkpoint()
        on_large_stack(optimise)
    checkpoint()
    return whole


def _object_code(build: Callable[[str], Modules], entry: str, features: CpuFeatures, vectorise: bool) -> bytes:
    module = _optimised(build(entry), entry, features, vectorise)
    return bytes(on_large_stack(lambda: _machine(features.llvm_features).emit_object(module)))


def link(
    key: str,
    build: Callable[[str], Modules],
    features: CpuFeatures = BASELINE,
    *,
    has_user_code: bool = False,
    is_stamped: bool = True,
) -> int:
    """The address of the function that `key` describes in full. `build(name)` defines it, if it has to be compiled.

    Users' code may change behind our back, so what holds any is not stored. Nor is what the source stamp leaves out.
    """
    is_stored = is_stamped and not has_user_code
    with compiling():
        key = f"{key} {binding.get_process_triple()} {features.llvm_features}"
        if key not in _loaded:
            entry = "tilejit_" + hashlib.sha256(key.encode()).hexdigest()[:24]
            code = disk_cache.read(key) if is_stored else None
            if code is None:
                code = _object_code(build, entry, features, has_user_code)
                if is_stored:
                    disk_cache.write(key, code)
            if is_stored:
                _storable[key] = code
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _loaded[key] = _engine().get_function_address(entry)
        return _loaded[key]


def store_loaded() -> None:
    """Write to the disk cache what this process has loaded but the cache no longer holds."""
    with compiling():
        for key in disk_cache.missing(_storable):
            disk_cache.write(key, _storable[key])


def inlinable(name: str, build: Callable[[str], Modules]) -> binding.ModuleRef:
    """The function `name` as optimised IR, which any number of modules may link in."""
    key = f"IR of {name} {binding.get_process_triple()}"
    with compiling():
        code = disk_cache.read(key)
        if code is None:
            code = _optimised(build(name), name, BASELINE, vectorise=False).as_bitcode()
            disk_cache.write(key, code)
        module = binding.parse_bitcode(code)
        module.get_function(name).linkage = "linkonce_odr"
        return module


def assembly(build: Callable[[str], Modules], features: CpuFeatures, *, has_user_code: bool = False) -> str:
    """What `link` would load, as text."""
    with compiling():
        module = _optimised(build("kernel"), "kernel", features, vectorise=has_user_code)
        return str(on_large_stack(lambda: _machine(features.llvm_features).emit_assembly(module)))

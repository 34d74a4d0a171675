"""LLVM's answers: what it takes the host to be, and which features a CPU name and a list of flags add up to."""

from collections.abc import Collection


def host_name() -> str:
    """LLVM's name for this CPU, such as "znver4"."""
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


def host_flags() -> dict[str, bool]:
    """The features that LLVM looks for on the host: all on x86, few on Arm, none on Apple silicon."""
    from llvmlite import binding

    try:
        return dict(binding.get_host_cpu_features())
    except RuntimeError:
        return {}


def enabled(cpu: str, flags: str, candidates: Collection[str]) -> set[str]:
    """Those of the candidate features that LLVM has on when it compiles for this CPU name and these flags.

    llvmlite has no such query, and trying an intrinsic would abort the process. But LLVM inlines a function only into
    a caller that has all its features, so each candidate gets a callee that asks for it and nothing else.
    """
    from llvmlite import binding

    binding.initialize_native_target()
    machine = binding.Target.from_default_triple().create_target_machine(cpu=cpu, features=flags)
    module = binding.parse_assembly(_inlining_test(cpu, flags, candidates), binding.create_context())
    module.triple = machine.triple
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    caller = str(module.get_function("caller"))
    return {feature for feature in candidates if f"@needs.{feature}(" not in caller}


def _inlining_test(cpu: str, flags: str, candidates: Collection[str]) -> str:
    from llvmlite import ir

    class Function(ir.Function):
        def set_target(self, features: str) -> None:
            # llvmlite's own `add` refuses attributes that have values.
            set.update(self.attributes, {f'"target-cpu"="{cpu}"', f'"target-features"="{features}"'})

    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [])
    side_effect = ir.Function(module, signature, "side_effect")
    caller = Function(module, signature, "caller")
    caller.set_target(flags)
    calls = ir.IRBuilder(caller.append_basic_block())
    for feature in candidates:
        callee = Function(module, signature, f"needs.{feature}")
        callee.set_target(f"{flags},+{feature}".lstrip(","))
        body = ir.IRBuilder(callee.append_basic_block())
        body.call(side_effect, [])
        body.ret_void()
        calls.call(callee, [])
    calls.ret_void()
    return str(module)

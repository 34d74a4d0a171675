"""What a call would run, for tests that must know which code they reached."""

from tilejit import kernels
from tilejit.kernels.matmul.packing.packer import Packer
from tilejit.kernels.runtime.builtin import dry_run


def variant_of(operation, *operands, **options):
    plan = dry_run(operation, *operands, **options)
    return plan.kernel.variant if operation == "prelu" else plan.kernel_set.algorithm.variant


def variants_for_codes():
    """One of each instruction set and arithmetic that can read quantized weights, whose codes are signed."""
    signed = [variant for variant in kernels.variants("qgemm") if variant.arithmetic.right.is_signed]
    return list({(variant.isa, variant.arithmetic): variant for variant in signed}.values())


def paths_of(operation, *operands, **options):
    """Names for the parts of the driver that a product goes through."""
    plan = dry_run(operation, *operands, **options)
    kernel_set, algorithm = plan.kernel_set, plan.kernel_set.algorithm
    flags = {
        "swapped" if algorithm.swapped else "unswapped": True,
        algorithm.form: True,
        algorithm.arithmetic.name: True,
        "left in place": not algorithm.packs_left,
        "right in place": not (algorithm.packs_right or algorithm.config.layout),
        "stored by columns": algorithm.stores_columns,
        "prepacked": algorithm.config.layout,
        "streamed panels": algorithm.streams_panels,
        "depth blocks": plan.depth > plan.depth_block,
        "column blocks": plan.columns > plan.block_columns,
        "packed in runs": plan.matrices > 1 and algorithm.packs_right and algorithm.run_length > 1,
        "split-K": plan.split_k > 1,
        "kept left": kernel_set.blocking.may_keep_left,
        "symmetric": kernel_set.algorithm.lower_only,
        "shared left": plan.shared[0],
        "shared right": plan.shared[1],
        "threads": plan.threads > 1,
    }
    for side, packer in (("left", kernel_set.left_packer), ("right", kernel_set.right_packer)):
        if isinstance(packer, Packer):
            flags[f"{side} packed from {packer.source.order.value}"] = True
    return {name for name, is_set in flags.items() if is_set}

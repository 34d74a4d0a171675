"""What a call would run, for tests that must know which code they reached."""

from tilejit.kernels.runtime.door import rehearse


def variant_of(operation, *operands, **options):
    plan = rehearse(operation, *operands, **options)
    return plan.kernel.variant if operation == "prelu" else plan.assembly.strategy.variant


def paths_of(operation, *operands, **options):
    """Names for the parts of the driver that a product goes through."""
    plan = rehearse(operation, *operands, **options)
    assembly, strategy = plan.assembly, plan.assembly.strategy
    flags = {
        "swapped" if strategy.swapped else "unswapped": True,
        strategy.form.name.lower(): True,
        strategy.arithmetic.name: True,
        "left in place": not strategy.packs_left,
        "right in place": not (strategy.packs_right or strategy.recipe.layout),
        "prepacked": strategy.recipe.layout,
        "depth blocks": plan.depth > plan.depth_block,
        "column blocks": plan.columns > plan.block_columns,
        "slices": plan.slices > 1,
        "kept left": assembly.blocking.may_keep_left,
        "symmetric": assembly.strategy.upper_only,
        "threads": plan.threads > 1,
    }
    for side, packer in (("left", assembly.left_packer), ("right", assembly.right_packer)):
        if hasattr(packer, "order"):
            flags[f"{side} packed from {packer.order.value}"] = True
    return {name for name, is_set in flags.items() if is_set}

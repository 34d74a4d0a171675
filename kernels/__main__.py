"""`python -m tilejit.kernels`: a demonstration, the variants, warm-up, tuning and clearing."""

import argparse
import re
from collections.abc import Sequence

from .. import kernels
from .jit import disk_cache
from .measuring.demonstration import demonstrate
from .registry import VARIANTS
from .runtime.operation import OPERATIONS


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"0*[1-9]\d*([x,]0*[1-9]\d*){2,}", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not ROWSxDEPTHxCOLUMNS, such as 64x384x1536")
    return tuple(map(int, re.split("[x,]", text.lower())))


def _variants(arguments: argparse.Namespace) -> None:
    for op in (
        [arguments.op]
        if arguments.op
        else dict.fromkeys(row.operation for row in VARIANTS if row.operation in OPERATIONS)
    ):
        (table,) = kernels.variants(op, arguments.dtype, runnable=not arguments.all).tables()
        print(f"{op}, preferred first\n{table.render('simple')}\n")


def _warmup(arguments: argparse.Namespace) -> None:
    options = {"dtype": arguments.dtype, "packed": arguments.packed, "activation": arguments.activation}
    print(kernels.warmup(arguments.shapes or None, progress=not arguments.quiet, **options))


def _tune(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("dtype", "packed", "activation", "threads", "seconds")}
    tuning = kernels.tune(arguments.shapes, save=not arguments.no_save, progress=not arguments.quiet, **options)
    print(tuning, f"\n\nStored in {tuning.path}" if tuning.path else "", sep="")


def _clear(arguments: argparse.Namespace) -> None:
    for name, clear in (("code", kernels.clear_cache), ("tuning", kernels.clear_tuning)):
        if arguments.what in (name, "all"):
            clear()
            print(f"Cleared {disk_cache.folder() / name}")


def _add_product_options(command: argparse.ArgumentParser, shapes: str) -> None:
    command.add_argument("shapes", nargs=shapes, type=_shape, metavar="SHAPE", help="ROWSxDEPTHxCOLUMNS")
    command.add_argument("--dtype", default="float32", help="of both operands (default: float32)")
    command.add_argument("--packed", action="store_true", help="the right operand is a PackedMatrix")
    command.add_argument("--activation", help="such as relu")
    command.add_argument("--quiet", action="store_true", help="show no progress bar")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tilejit.kernels", description="With no command, runs demo.")
    parser.set_defaults(run=lambda arguments: demonstrate())
    commands = parser.add_subparsers(title="commands")
    commands.add_parser("demo", help="show the CPU, the variants chosen and their speed against NumPy")

    variants = commands.add_parser("variants", help="list the kernels that run here")
    variants.add_argument("op", nargs="?", choices=OPERATIONS)
    variants.add_argument("--dtype", help="only those for operands of this type")
    variants.add_argument("--all", action="store_true", help="also those for other CPUs")
    variants.set_defaults(run=_variants)

    warmup = commands.add_parser("warmup", help="fill the disk cache, for these shapes or for everyday ones")
    _add_product_options(warmup, "*")
    warmup.set_defaults(run=_warmup)

    tune = commands.add_parser("tune", help="find and store the fastest tile and block for these shapes")
    _add_product_options(tune, "+")
    tune.add_argument("--threads", type=int)
    tune.add_argument("--seconds", type=float, default=0.01, help="of each timing (default: 0.01)")
    tune.add_argument("--no-save", action="store_true", help="only show the table")
    tune.set_defaults(run=_tune)

    clear = commands.add_parser("clear", help="delete the compiled code, the tuning results, or both")
    clear.add_argument("what", nargs="?", choices=("code", "tuning", "all"), default="all")
    clear.set_defaults(run=_clear)
    return parser


def main(command_line: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_args(command_line)
    try:
        arguments.run(arguments)
    except (MemoryError, OSError, TypeError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()

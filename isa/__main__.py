"""`python -m tilejit.isa`: summarise a dump, compare two, or describe an opcode."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

from .descriptors import SubInstDesc
from .diff import compare
from .lines import AsmError
from .listing import Listing
from .mnemonics import lookup, resolve
from .reader import read_asm


def _describe(name: str) -> str:
    sub = resolve(name).desc
    if isinstance(sub, SubInstDesc):
        return str(sub)
    is_number = re.fullmatch(r"0x[0-9a-f]+|[1-9][0-9]*|0", name, re.IGNORECASE)
    return str(lookup(int(name, 0) if is_number else name))


def _read(path: str, options: argparse.Namespace) -> Listing:
    listing = read_asm(path, encoding=options.encoding, grf_size=options.grf_size)
    if not listing.kernels:
        raise LookupError(f"{path} has no vISA in it")
    return listing


def _report(first: str, second: str | None, options: argparse.Namespace) -> str:
    if second is not None:
        diff = compare(_read(first, options), _read(second, options))
        return diff.unified() if options.unified else str(diff)
    if (os.path.exists(first) and not os.path.isdir(first)) or os.sep in first or first.endswith(".visaasm"):
        return str(_read(first, options))
    try:
        return _describe(first)
    except KeyError as error:
        raise LookupError(f"no such file, and {error.args[0]}") from None


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Bad input ends it with a message and status 1."""
    parser = argparse.ArgumentParser(
        prog="python -m tilejit.isa", description="Summarise a vISA dump, compare two, or describe an opcode."
    )
    parser.add_argument("first", metavar="FILE|OPCODE", help="a .visaasm file, or an opcode: dpas, lsc_load.ugm, 0x83")
    parser.add_argument("second", metavar="OTHER", nargs="?", help="a second file, to compare the first with")
    parser.add_argument("-u", "--unified", action="store_true", help="compare line by line instead of by counts")
    parser.add_argument("--encoding", default="utf-8-sig", help="the files' encoding (default: UTF-8)")
    parser.add_argument("--grf-size", type=int, choices=(32, 64), help="bytes in a register, for %%sizeof GRF")
    options = parser.parse_args(arguments)
    if options.unified and options.second is None:
        parser.error("--unified needs two files")
    try:
        report = _report(options.first, options.second, options)
    except (AsmError, LookupError, OSError, UnicodeError) as error:
        parser.exit(1, f"error: {error}\n")
    try:
        print(report, flush=True)
    except BrokenPipeError:  # as after `| head`; the flush at exit must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()

"""Scores the default inner loops for Arm on llvm-mca's models. It needs LLVM 20 or later, and no Arm CPU."""

import argparse
import re
import subprocess

from harness import arm_code
from tabulate import tabulate

CORES = {"neoverse-n1": arm_code.DOTPROD, "neoverse-v1": arm_code.MATRICES, "neoverse-v2": arm_code.MATRICES}
TURNS = 1000


def cycles(lines, core, program):
    command = [program, f"-mtriple={arm_code.TRIPLE}", f"-mcpu={core}", f"-iterations={TURNS}", "-all-views=false"]
    report = subprocess.check_output([*command, "-summary-view"], input="\n".join(lines), text=True)
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / TURNS


def scores(options):
    for core, isa in CORES.items():
        for left, right in arm_code.PRODUCTS:
            kernels = arm_code.default_kernels(options.isa or isa, left, right)
            assembly = kernels.kernel(*kernels.algorithm.tile).assembly()
            loop = arm_code.loop_of(assembly)
            if options.show:
                print(core, kernels.algorithm.variant, *loop, sep="\n")
            multiplies = arm_code.multiplies(loop)
            taken, least = (cycles(lines, core, options.mca) for lines in (loop, multiplies))
            choice = f"{left} x {right}", kernels.algorithm.variant.name, multiplies[0].split()[0]
            yield core, *choice, taken, f"{least / taken:.0%}", len(arm_code.spills(assembly))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca", help="the program to run")
    parser.add_argument("--isa", help="fewer features than the cores have, written as for TILEJIT_ISA")
    parser.add_argument("--show", action="store_true", help="print each loop")
    headers = "model", "product", "variant", "instruction", "cycles", "of its peak", "spills"
    with arm_code.compiling_for_arm():
        print(tabulate(list(scores(parser.parse_args())), headers, "github", floatfmt=".2f"))

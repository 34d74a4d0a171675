"""The long mode of the differential test: generated cases against NumPy, by range of seeds."""

import argparse
import faulthandler
import sys
import time
import traceback

from harness import generated
from tqdm import tqdm

from tilejit import hwinfo


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200_000, help="how many cases")
    parser.add_argument(
        "--per-kind", type=int, default=generated.SEEDS_PER_KIND, help="fewer gives more kinds, and more compiling"
    )
    options = parser.parse_args()
    faulthandler.enable()
    failures, last_kind = 0, None
    seeds = generated.seeds(options.first, options.count, options.per_kind)
    for seed in tqdm(seeds, unit="case", disable=None):
        try:
            generated.check(seed)
        except Exception as error:
            failures += 1
            if seed // generated.SEEDS_PER_KIND != last_kind:  # its neighbours would say the same
                traceback.print_exception(error, limit=-2)
            last_kind = seed // generated.SEEDS_PER_KIND
    print(f"{len(seeds)} cases on {hwinfo.target_features()!r}: {failures} failed, {time.process_time():.0f} s of CPU")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

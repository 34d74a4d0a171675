"""Threads make mixed calls for a long time. Every answer must be right, and memory must stay flat."""

import argparse
import faulthandler
import sys

import psutil
from harness.mixed_calls import checked_calls, hammer

ROUNDS = 10
ALLOWED_GROWTH = 8  # MB over the second half. In the first, each thread's working memory is still being touched


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=8, help="calling threads")
    options = parser.parse_args()
    faulthandler.enable()
    pairs, calls, sizes = checked_calls(), 0, []
    for _ in range(ROUNDS):
        calls += hammer(pairs, options.threads, seconds=options.seconds / ROUNDS)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
        print(f"{calls:,} right answers, {sizes[-1]:.1f} MB resident", flush=True)
    growth = sizes[-1] - max(sizes[: ROUNDS // 2])
    print(f"memory grew by {growth:.1f} MB over the second half")
    return int(growth > ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())

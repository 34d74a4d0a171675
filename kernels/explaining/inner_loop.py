"""Finds the loop that matters in a kernel's assembly."""

import re

# AVX-VNNI is written with a prefix, as in "{vex} vpdpbusd". `imul` computes addresses.
_MULTIPLIES = re.compile(r"\s+(\{\w+\}\s+)?(?!imul)\w*(mul|madd|mla|dot|dpb|dpw)")


def inner_loop(assembly: str) -> str:
    """Of the loops without branches inside, the one that multiplies most. Code without a loop comes back whole."""
    lines = [line.expandtabs() for line in assembly.splitlines() if not re.match(r"\s+(\.|//|;|#)|$", line)]
    labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    loops = [
        (labels[target], end)
        for end, line in enumerate(lines)
        if labels.get(target := line.split()[-1], end) < end  # a jump backwards
    ]

    def merit(loop: tuple[int, int]) -> tuple[bool, int, int]:
        start, end = loop
        multiplies = sum(bool(_MULTIPLIES.match(line)) for line in lines[start:end])
        is_straight = not any(start < label < end for label in labels.values())
        return is_straight and multiplies > 0, multiplies, start - end

    start, end = max(loops, key=merit, default=(0, len(lines)))
    return "\n".join(lines[start : end + 1])

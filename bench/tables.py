"""Results as tables, for the terminal and for Markdown."""

from tabulate import tabulate

from .cases.families import FAMILIES
from .libraries import LIBRARIES, OURS
from .results import Result, by_family, mean, overall_ratio


def duration(seconds: float) -> str:
    unit, scale = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= pair[1])
    return f"{seconds / (scale or 1e-9):#.4g} {unit}".replace(". ", " ")


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def thread_count(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def percent(share: float | None) -> str:
    return f"{share:.0%}" if share else ""


def table(rows: list[dict[str, str]], style: str = "simple") -> str:
    if style == "github":
        rows = [{heading: cell.replace("*", r"\*") for heading, cell in row.items()} for row in rows]
    return tabulate(rows, "keys", style, disable_numparse=True)


def is_loss(result: Result) -> bool:
    """Slower than a peer, or without a right answer."""
    return result.ratio < 1 if result.ratio else OURS in result.entries and not result.ours


def case_row(result: Result) -> dict[str, str]:
    ours, peer = result.ours, result.entries.get(result.fastest_peer)
    limit, bound = result.limit
    row = {
        "case": result.case,
        "tilejit": duration(ours.seconds) if ours else "failed" * (OURS in result.entries),
        "fastest peer": LIBRARIES[result.fastest_peer].title if peer else "",
        "its time": duration(peer.seconds) if peer else "",
        "ratio": times(result.ratio) + " LOSS" * is_loss(result),
        "of limit": percent(result.share_of_limit),
        "peer's": percent(limit / peer.seconds) if peer else "",
        "limit": bound,
    }
    if FAMILIES[result.family].shows_error:
        row |= {"error": f"{ours.error:.2%}" if ours else "", "its error": f"{peer.error:.2%}" if peer else ""}
    return row


def family_rows(results: list[Result]) -> list[dict[str, str]]:
    """A row for each family and one for them all; families outside that mean come after it."""

    def row(title: str, group: list[Result], ratio: float | None, target: float) -> dict[str, str]:
        return {
            "family": title,
            "cases": str(len(group)),
            "ratio": times(ratio),
            "target": f"{target:g}x",
            "worst": times(min((r.ratio for r in group if r.ratio), default=None)),
            "losses": str(sum(map(is_loss, group))),
            "of limit": percent(mean(r.share_of_limit for r in group)),
        }

    counted, apart = [], []
    for name, group in by_family(results).items():
        family = FAMILIES[name]
        rows = counted if family.in_overall_mean else apart
        rows.append(row(family.title, group, mean(r.ratio for r in group), family.target))
    if len(counted) > 1:
        group = [result for result in results if FAMILIES[result.family].in_overall_mean]
        counted.append(row(f"All {len(counted)} above, weighed equally", group, overall_ratio(results), 2))
    return counted + apart


def rejections(results: list[Result]) -> list[dict[str, str]]:
    """The peers' set-ups that gave wrong results or failed, with the number of cases."""
    counts: dict[tuple[str, str, str], int] = {}
    for result in results:
        for name, entry in result.entries.items():
            for setup, reason in entry.rejected.items():
                why = reason.splitlines()[0][:100] if setup == "failed" else f"wrong result from {setup}"
                key = (result.family, LIBRARIES[name].title, why)
                counts[key] = counts.get(key, 0) + 1
    return [
        dict(zip(("family", "library", "disqualified", "cases"), (*key, str(n)), strict=True))
        for key, n in counts.items()
    ]


def terminal_report(results: list[Result], every_library: bool = False) -> str:
    sections = []
    for name, group in by_family(results).items():
        rows = [case_row(result) | (_library_times(result) if every_library else {}) for result in group]
        rows.append({"case": "geometric mean", "ratio": times(mean(result.ratio for result in group))})
        sections.append(f"{FAMILIES[name].title}\n{table(rows)}")
    return "\n\n".join(sections + [table(rows) for rows in (rejections(results), family_rows(results)) if rows])


def _library_times(result: Result) -> dict[str, str]:
    peers = {name: entry for name, entry in result.entries.items() if name != OURS}
    row = {name: duration(entry.seconds) if entry.times else "" for name, entry in peers.items()}
    return row | {"fastest set-up": peers[result.fastest_peer].setup if result.fastest_peer else ""}

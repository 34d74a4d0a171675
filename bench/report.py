"""`python -m bench.report RUN.json...` writes the tables and the chart of docs/performance.md."""

import argparse
from pathlib import Path

from .cases.families import FAMILIES
from .chart import draw_chart
from .libraries import LIBRARIES, OURS
from .results import Result, by_family, grouped, load
from .tables import case_row, family_rows, is_loss, rejections, table

START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def _conditions(results: list[Result]) -> str:
    def listed(values: object) -> str:
        return ", ".join(dict.fromkeys(values))

    libraries = listed(f"{LIBRARIES[name].title} {number}" for r in results for name, number in _versions(r))
    seeds, cpus = listed(str(r.seed) for r in results), listed(r.cpu for r in results)
    return (
        f"Measured on {cpus} with seed {seeds}: {libraries}. "
        "A ratio is the fastest peer's time over tilejit's, and a family's figures are geometric means. "
        "The limit is the measured instruction peak or the speed of a copy of the same size, whichever takes longer."
    )


def _versions(result: Result) -> list[tuple[str, str]]:
    """XNNPACK has no releases of its own."""
    return [(name, f"from LiteRT {n}" if name == "xnnpack" else n) for name, n in result.versions.items()]


def _section(threads: int, results: list[Result]) -> list[str]:
    losses = sorted(filter(is_loss, results), key=lambda result: result.ratio or 0)
    rows = [{"family": result.family} | case_row(result) for result in losses]
    parts = [f"### {threads} thread{'s' * (threads > 1)}", table(family_rows(results), "github")]
    parts += [f"Losses, {len(losses)} of {len(results)} cases:", table(rows, "github")] if losses else ["No losses."]
    details = [
        f"{FAMILIES[name].title}\n\n{table(list(map(case_row, group)), 'github')}"
        for name, group in by_family(results).items()
    ]
    if rejected := rejections(results):
        details.append(f"Set-ups left out\n\n{table(rejected, 'github')}")
    return [*parts, "<details><summary>Every case</summary>", *details, "</details>"]


def markdown(results: list[Result], chart_name: str) -> str:
    parts = [_conditions(results), f"![Each case's ratio to the fastest peer and share of the limit]({chart_name})"]
    for threads, group in sorted(grouped(results, "threads").items()):
        parts += _section(threads, group)
    return "\n\n".join(parts)


def with_block(page: str, block: str) -> str:
    """Replaces what lies between the markers, or appends it with them."""
    before, _, rest = page.partition(START)
    after = rest.partition(END)[2]
    return f"{before.rstrip()}\n\n{START}\n\n{block}\n\n{END}\n{after.removeprefix(chr(10))}".lstrip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="files written by pytest bench --save")
    parser.add_argument("--page", type=Path, default=PAGE, help="the chart goes beside it, as an SVG of the same name")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.runs if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    results = [result for result in load(*arguments.runs) if OURS in result.entries]
    if not any(result.ratio for result in results):
        parser.error("no case in these runs has times for both tilejit and a peer")
    page, chart = arguments.page, arguments.page.with_suffix(".svg")
    text = page.read_text("utf-8") if page.exists() else ""
    if text.count(START) != text.count(END):
        parser.error(f"{page} needs both {START} and {END}, or neither")
    page.parent.mkdir(parents=True, exist_ok=True)
    draw_chart(results, chart)
    page.write_text(with_block(text, markdown(results, chart.name)), "utf-8")
    print(f"wrote {page} and {chart}")


if __name__ == "__main__":
    main()

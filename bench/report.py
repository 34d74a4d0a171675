"""`python -m bench.report` lists every case of the published run; with `--publish RUN.json` it replaces that run."""

import argparse
from pathlib import Path

from .chart import draw_chart
from .libraries import LIBRARIES, OURS
from .results import Result, grouped, load, save
from .tables import case_row, family_rows, is_loss, table, terminal_report, thread_count

START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PUBLISHED = Path(__file__).with_name("published.json")
WORST_LOSSES = 12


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
    """XNNPACK has no releases of its own, and the `default` peer is tilejit itself."""
    versions = result.versions.items()
    return [(name, f"from LiteRT {n}" if name == "xnnpack" else n) for name, n in versions if name != "default"]


def _families(results: list[Result]) -> str:
    rows: dict[str, dict[str, str]] = {}
    for threads, run in sorted(grouped(results, "threads").items()):
        for row in family_rows(run):
            figures = {thread_count(threads): row["ratio"], f"worst on {threads}": row["worst"]}
            figures[f"of limit on {threads}"] = row["of limit"]
            rows.setdefault(row["family"], {"family": row["family"], "cases": row["cases"]}).update(figures)
    return table(list(rows.values()), "github")


def _losses(results: list[Result]) -> str:
    losses = sorted(filter(is_loss, results), key=lambda result: result.ratio or 0)
    rows = [{"family": r.family, "threads": str(r.threads)} | case_row(r) for r in losses[:WORST_LOSSES]]
    shown = ("family", "case", "threads", "fastest peer", "ratio")
    listed = table([{key: row[key].removesuffix(" LOSS") for key in shown} for row in rows], "github")
    return f"A peer was faster in {len(losses)} of {len(results)} timings." + f" The worst:\n\n{listed}" * bool(losses)


def markdown(results: list[Result], chart_name: str) -> str:
    chart = f"![Each case's ratio to the fastest peer and share of the limit]({chart_name})"
    return "\n\n".join([_conditions(results), _families(results), _losses(results), chart])


def with_block(page: str, block: str) -> str:
    """Replaces what lies between the markers, or appends it with them."""
    before, _, rest = page.partition(START)
    after = rest.partition(END)[2]
    return f"{before.rstrip()}\n\n{START}\n\n{block}\n\n{END}\n{after.removeprefix(chr(10))}".lstrip()


def publish(results: list[Result]) -> None:
    chart = PAGE.with_suffix(".svg")
    draw_chart(results, chart)
    PAGE.write_text(with_block(PAGE.read_text("utf-8"), markdown(results, chart.name)), "utf-8")
    PUBLISHED.unlink(missing_ok=True)
    save(results, PUBLISHED)
    print(f"wrote {PAGE}, {chart} and {PUBLISHED}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, default=[PUBLISHED], help="files from pytest bench --save")
    parser.add_argument("--publish", action="store_true", help="write the tables and the chart of docs/performance.md")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.runs if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    results = [result for result in load(*arguments.runs) if OURS in result.entries]
    if not any(result.ratio for result in results):
        parser.error("no case in these runs has times for both tilejit and a peer")
    if arguments.publish:
        publish(results)
    else:
        for threads, run in sorted(grouped(results, "threads").items()):
            print(f"On {thread_count(threads)}\n\n{terminal_report(run)}\n")


if __name__ == "__main__":
    main()

"""Tables for notebooks and terminals, shared by every object in the project that draws itself."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    """A titled table of plain values. Nothing in it is ever read as markup."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def render(self, style: str) -> str:
        """The rows in one of tabulate's formats."""
        from tabulate import tabulate  # slow to import, and most programs never draw anything

        cells = [[str(cell) for cell in row] for row in self.rows]
        return str(tabulate(cells, self.headers, tablefmt=style, disable_numparse=True))


class Tabular:
    """Gives a class that lists its `tables` a text form and an HTML form, which takes the notebook's colours."""

    __slots__ = ()

    def tables(self) -> Sequence[Table]:
        """What to draw, top to bottom."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n\n".join(f"{table.title}\n{table.render('simple')}" for table in self.tables())

    def __repr__(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from html import escape

        body = "".join(f"<p><b>{escape(table.title)}</b></p>{table.render('html')}" for table in self.tables())
        return (
            f'<div class="tilejit"><style>.tilejit td, .tilejit th {{text-align: left !important}}</style>{body}</div>'
        )

"""What `tune` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...hwinfo.display import Table, Tabular
from ..explaining.wording import duration
from ..registry import Variant


class Trial(NamedTuple):
    """A tile and a width of block, and the least time that the call took with them."""

    variant: Variant
    columns: int
    seconds: float

    @property
    def tile(self) -> str:
        return f"{self.variant.row_tile}x{self.variant.channel_tile}"


class TunedCall(NamedTuple):
    """`default` and `best` were timed against each other after the `trials`. Neither exists if nothing can be tuned.

    `best` is now in use if `is_stored`.
    """

    call: str
    trials: tuple[Trial, ...] = ()
    default: Trial | None = None
    best: Trial | None = None
    is_stored: bool = False

    @property
    def gain(self) -> float:
        """The default's time over the best's."""
        return self.default.seconds / self.best.seconds if self.default and self.best else 1.0

    def row(self) -> tuple[str, ...]:
        if not (self.default and self.best):
            return self.call, *[""] * 5, "no tile to choose"
        cells = [(f"{trial.tile}, {trial.columns}", duration(trial.seconds)) for trial in (self.default, self.best)]
        return self.call, *cells[0], *cells[1], f"{self.gain:.2f}x", "tuned" if self.is_stored else "default kept"


@dataclass(frozen=True, repr=False)
class Tuning(Tabular):
    """Each call's trials and outcome, and the file that holds the winners, if one was written.

    >>> from tilejit import kernels
    >>> kernels.tune([(1, 4096, 1)], save=False, progress=False).calls[0].gain
    1.0
    """

    calls: tuple[TunedCall, ...]
    path: Path | None

    def tables(self) -> list[Table]:
        headers = "call", "default tile, block", "time", "best tile, block", "time", "gain", "outcome"
        return [Table("Tuning", headers, [call.row() for call in self.calls])]

"""Finds one call's fastest tile and width of block, by trying each through the planner's own hook."""

from collections.abc import Callable, Sequence
from statistics import median

from ..jit.callbacks import invalidate_plans
from ..matmul.planning import tuned
from ..matmul.planning.tuning_file import Preference
from ..measuring.stopwatch import least_time, wait_until_idle
from ..measuring.workloads import Workload
from .results import Trial, TunedCall

CLEAR_GAIN = 1.03
STAGES = 3
_ROUNDS, _FINAL_ROUNDS = 3, 7
_WIDTHS = (0.25, 0.5, 1, 2, 4)  # of the derived width


def prefer(key: str, preference: Preference | None) -> None:
    """From now on in this process. Calls on other threads may meet it too, and get the same bits."""
    if preference:
        tuned.preferences()[key] = preference
    else:
        tuned.preferences().pop(key, None)
    invalidate_plans()


class Search:
    """Each timing of a candidate takes `seconds`, or one call if that is longer."""

    def __init__(self, workload: Workload, key: str, seconds: float) -> None:
        self.workload, self.key, self.seconds = workload, key, seconds

    def _width(self, candidate: Preference) -> int:
        """Put a candidate in force, and compile it."""
        prefer(self.key, candidate)
        return int(self.workload.dry_run().block_columns)

    def _times(self, candidates: Sequence[Preference], rounds: int) -> dict[Preference, list[float]]:
        """Candidates take turns, so that a slow spell of the machine falls on all."""
        times: dict[Preference, list[float]] = {candidate: [] for candidate in candidates}
        for _ in range(rounds):
            for candidate in times:
                self._width(candidate)
                times[candidate].append(least_time(self.workload.run, self.seconds))
        return times

    def _trials(self, times: dict[Preference, list[float]]) -> dict[Preference, Trial]:
        return {each: Trial(each.variant, self._width(each), min(found)) for each, found in times.items()}

    def _widths(self, tile: Preference) -> list[Preference]:
        """The derived one, which wins a tie, and those that cut the columns differently."""
        derived = self._width(tile)
        others = (Preference(tile.variant, int(derived * factor) or 1) for factor in _WIDTHS)
        by_width = {self._width(other): other for other in others}
        return [tile, *(other for width, other in by_width.items() if width != derived)]

    def run(self, on_stage: Callable[[], object]) -> tuple[TunedCall, Preference | None]:
        """Tiles first, then widths for the best tile. Also gives the winner, if it clearly beats the default."""
        prefer(self.key, None)
        wait_until_idle()
        algorithm = self.workload.dry_run().kernel_set.algorithm
        default = Preference(algorithm.variant, 0)
        trials = self._trials(self._times([Preference(tile, 0) for tile in tuned.tiles_for(algorithm)], _ROUNDS))
        on_stage()
        widths = self._trials(self._times(self._widths(min(trials, key=lambda each: trials[each].seconds)), _ROUNDS))
        best = min(widths, key=lambda each: widths[each].seconds)
        on_stage()
        # The best of many noisy times flatters itself, so it has to win again.
        times = self._times([default, best], _FINAL_ROUNDS if best != default else 1)
        final = self._trials(times)
        typical_gain = median(old / new for old, new in zip(times[default], times[best], strict=True))
        is_clear = min(typical_gain, final[default].seconds / final[best].seconds) >= CLEAR_GAIN
        on_stage()
        result = TunedCall(
            self.workload.title, tuple((widths | trials).values()), final[default], final[best], is_clear
        )
        return result, best if is_clear else None

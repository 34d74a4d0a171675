"""What the pictures share. They are drawn on white, so they read the same in light and dark notebooks."""

from io import BytesIO
from typing import Any

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("pictures need matplotlib; install tilejit[plot]", name=error.name) from None

OURS, THEIRS, LIMIT = "#2b6cb0", "#d97706", "#555555"


class Picture(Figure):
    """A figure that a notebook can show without pyplot."""

    def __init__(self, width: float = 7.5, height: float = 4.2) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plain_axes(picture: Picture, title: str, x: str, y: str) -> Any:
    axes = picture.subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def on_threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"

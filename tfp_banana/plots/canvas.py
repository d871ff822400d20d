"""What every picture starts from."""

from typing import Any


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Importing it picks a display, which a server must not pay for.

    return pyplot.subplots(layout="constrained")[1]


def plain(text: object) -> str:
    """matplotlib would take what stands between two dollar signs for a formula."""
    return str(text).replace("$", r"\$")

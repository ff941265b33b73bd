"""Charts and heat maps, as the bytes of an image."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pys2s.errors import InputError
from pys2s.extras import needs_extra

with needs_extra("plot"):
    import matplotlib
    from matplotlib.figure import Figure

_MOST_LABELS = 80
_LONGEST_LABEL = 24
# Users' text is never read as TeX.
_literal_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]


@_literal_text
def line_charts(*charts: tuple[str, str, Series], log_x: bool = False) -> bytes:
    """Draws charts side by side, as a PNG. Each is (x label, y label, its lines by name)."""
    figure = Figure((5.4 * len(charts), 3.4), layout="constrained")
    for axes, (x_name, y_name, series) in zip(
        figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True
    ):
        lines = [axes.plot(*points, marker="o")[0] for points in series.values()]
        axes.set(xlabel=x_name, ylabel=y_name, xscale="log" if log_x else "linear")
        if log_x:
            ticks = sorted({x for xs, _ in series.values() for x in xs})
            axes.set_xticks(ticks, list(map(str, ticks)))
            axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(lines, list(series))
    return render(figure)


@_literal_text
def heat_map(
    attention: np.ndarray, sources: Sequence[str], targets: Sequence[str], kind: str = "png"
) -> bytes:
    """Draws `attention`, which is [targets, sources], in the image format `kind`."""
    width, height = (1.8 + 0.24 * min(len(side), _MOST_LABELS) for side in (sources, targets))
    figure = Figure((width + 0.9, height), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(attention, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="share of attention")
    axes.xaxis.tick_top()
    for axis, labels, angle in ((axes.xaxis, sources, 90), (axes.yaxis, targets, 0)):
        places = range(0, len(labels), -(-len(labels) // _MOST_LABELS))
        axis.set_ticks(places, [labels[i][:_LONGEST_LABEL] for i in places], rotation=angle)
    return render(figure, kind)


@_literal_text
def attention_overlays(
    picture: np.ndarray, words: Sequence[str], weights: np.ndarray, kind: str
) -> bytes:
    """Draws the picture, then a copy for each word, lit where that word attended.

    `weights` is [words, rows, columns].
    """
    height, width, _ = picture.shape
    columns = min(len(words) + 1, 6)
    rows = -(-(len(words) + 1) // columns)
    figure = Figure((2 * columns, (0.3 + 2 * min(height / width, 2)) * rows), layout="constrained")
    for i, (word, attention) in enumerate([("", None), *zip(words, weights, strict=True)]):
        axes = figure.add_subplot(rows, columns, i + 1, title=word[:_LONGEST_LABEL])
        axes.set_axis_off()
        axes.imshow(picture, extent=(0, width, height, 0))
        if attention is not None:
            shade = np.zeros((*attention.shape, 4))
            shade[..., 3] = 0.85 * (1 - attention / (attention.max() or 1))
            axes.imshow(shade, extent=(0, width, height, 0), interpolation="bicubic")
    return render(figure, kind)


def image_format(path: Path) -> str:
    """Returns the image format that a file's suffix names: png, svg or pdf."""
    if (kind := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf")
    return kind


def render(figure: Any, kind: str = "png") -> bytes:
    """Returns a figure as the bytes of an image file."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=kind, dpi=100)
    return image.getvalue()

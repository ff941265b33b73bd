"""The charts of the README and the manual."""

from pathlib import Path

from matplotlib.figure import Figure

_OURS, _THEIRS = "#1769aa", "#a7aeb8"


def draw(path: Path, title: str, panels: dict[str, dict[str, float]]) -> None:
    """Saves a bar chart with one panel for each model, and a bar for each decoder's rate."""
    heights = [len(rates) + 0.4 for rates in panels.values()]
    figure = Figure((7.5, 0.8 + 0.3 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (model, rates) in zip(grid, panels.items(), strict=True):
        colours = [_OURS if name.startswith("pys2s") else _THEIRS for name in rates]
        bars = axes.barh(list(rates), list(rates.values()), color=colours)
        axes.bar_label(bars, fmt="{:,.0f}" if min(rates.values()) > 20 else "{:.1f}", padding=3)
        axes.set_title(model, loc="left", fontsize="medium", fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.08)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0, labelbottom=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)

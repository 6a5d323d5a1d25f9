"""The charts, labels, legends, error bars and scales that the figures share."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from coinrace.envs.checks import escape_control_characters
from coinrace.envs.records import Array
from coinrace.evaluation.statistics.estimates import EstimateRecord

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#882255"]
PLAIN_NUMBER_FORMATTER = FuncFormatter(lambda value, position: f"{value:,.10g}")

type LegendEntry = tuple[Any, str]  # a Matplotlib handle and its label
type Metric = Literal["gap", "cost", "regret"]


def format_label(text: object, width: int = 60) -> str:
    """Wrap user-supplied text, and escape the dollar signs that Matplotlib would parse as mathtext."""
    return textwrap.fill(escape_control_characters(text), width, max_lines=3).replace("$", r"\$")


def create_chart(
    label: str, title: str, x_label: str, y_label: str, height: float = 3.6
) -> tuple[Figure, Axes]:
    """Create an empty chart. The report derives the file name from `label`."""
    figure = Figure((6.4, height), layout="constrained", label=label)
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    figure.suptitle(format_label(title, 72), fontsize=10)
    axes.set(xlabel=format_label(x_label), ylabel=format_label(y_label, 40))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def select_metric(rows: Sequence[Mapping[str, Any]]) -> tuple[Metric, str]:
    """Return the metric to plot and its axis label: the gap, or the cost if no optimum is known."""
    unit = rows[0]["unit"]
    if all(row["gap"] for row in rows):
        reference = "an oracle" if rows[0]["params"].get("tasks") else "the optimum"
        return "gap", f"gap to {reference}, in {unit}"
    return "cost", unit


def add_legend(axes: Axes, entries: Sequence[LegendEntry]) -> None:
    """Add a legend to the right of `axes`."""
    handles = [handle for handle, _ in entries]
    # Matplotlib omits a label that starts with an underscore.
    labels = [re.sub("^_", " _", format_label(label, 24)) for _, label in entries]
    axes.legend(handles, labels, fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def compute_error_bars(estimates: Sequence[EstimateRecord]) -> Array:
    """Return the lower and upper margins, with shape (2, len(estimates))."""
    lower_margins = [estimate["mean"] - estimate["low"] for estimate in estimates]
    upper_margins = [estimate["high"] - estimate["mean"] for estimate in estimates]
    return np.maximum([lower_margins, upper_margins], 0)


def set_metric_scale(
    axes: Axes, axis_name: Literal["x", "y"], means: Sequence[float], metric: Metric
) -> None:
    """Choose a scale that separates near-optimal agents: logarithmic if the values span over a factor of ten.

    A gap's scale is linear below the smallest positive mean, so that it includes 0.
    """
    is_horizontal = axis_name == "x"
    low, high = axes.dataLim.intervalx if is_horizontal else axes.dataLim.intervaly
    set_scale = axes.set_xscale if is_horizontal else axes.set_yscale
    set_limits = axes.set_xlim if is_horizontal else axes.set_ylim
    if metric == "gap":
        min_positive = min((mean for mean in means if mean > 1e-9), default=max(high, 1e-3))
        linear_threshold = 10 ** math.floor(math.log10(max(min_positive, high / 10**6)))
        if high > 10 * min_positive:
            set_scale("symlog", linthresh=linear_threshold, linscale=0.6)
            set_limits(min(-0.15 * linear_threshold, 1.5 * low), 1.5 * high)
        else:
            set_limits(min(-0.04 * high, 1.1 * low), 1.1 * max(high, min_positive))
        draw_line = axes.axvline if is_horizontal else axes.axhline
        draw_line(0, color="black", linestyle="--", linewidth=1)
    elif 0 < 10 * low < high:
        set_scale("log")
    axis = axes.xaxis if is_horizontal else axes.yaxis
    axis.set_major_formatter(PLAIN_NUMBER_FORMATTER)

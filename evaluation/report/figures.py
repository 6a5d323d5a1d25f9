"""The figures of a run."""

import functools
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from coinrace.evaluation.report.axes import (
    COLOURS,
    PLAIN_NUMBER_FORMATTER,
    LegendEntry,
    Metric,
    add_legend,
    compute_error_bars,
    create_chart,
    format_label,
    select_metric,
    set_metric_scale,
)
from coinrace.evaluation.report.tables import format_env_title
from coinrace.evaluation.statistics.estimates import STEP_AXIS_LABEL, EstimateRecord
from coinrace.evaluation.statistics.pooling import PooledRow, group_by

MAX_LINES = 12
MAX_DOTS = 30
MAX_SWEEP_FIGURES = 24
MAX_FIGURES_PER_PARAMETER = 6

type GridKey = Literal["swept", "swept_options"]  # the environment's grid, or the agent's
_GRID_KEYS: tuple[GridKey, ...] = ("swept", "swept_options")


def rendered(figure: Figure, kind: str) -> bytes:
    """Render a figure reproducibly: the file contains no date and no random id.

    Args:
        figure: The Matplotlib figure.
        kind: A file format, such as "png", "svg" or "pdf".

    Returns:
        The file's contents.

    Raises:
        ValueError: If Matplotlib does not support `kind`.
    """
    buffer = io.BytesIO()
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    # Font type 42 is TrueType. Many journals reject Matplotlib's default, type 3.
    with matplotlib.rc_context({"svg.hashsalt": "coinrace", "pdf.fonttype": 42}):
        figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)
    return buffer.getvalue()


def list_agents(rows: Sequence[PooledRow]) -> list[str]:
    """Return the agents of a run's rows, in the order in which they get line styles: learners first."""
    ordered_rows = sorted(rows, key=lambda row: (row["seeds"] is None, row["agent"]))
    return list(dict.fromkeys(row["agent"] for row in ordered_rows))


def _assign_styles(names: Sequence[str], run_agents: Sequence[str]) -> list[dict[str, Any]]:
    """Return a distinct style for each name. An agent has the same one in all figures, while the styles suffice."""
    styles = [{"color": colour, "linestyle": style} for style in ("-", "-.", ":") for colour in COLOURS]
    styles_by_agent = dict(zip(run_agents, styles))
    if all(name in styles_by_agent for name in names):
        return [styles_by_agent[name] for name in names]
    return styles[: len(names)]


def _mark_lower_bounds(
    axes: Axes, x_values: Sequence[Any], points: Sequence[Any], metric: Metric, colour: str
) -> None:
    is_lower_bound = [point["is_lower_bound"] for point in points]
    marked_x_values = list(itertools.compress(x_values, is_lower_bound))
    marked_means = list(itertools.compress(_get_means(points, metric), is_lower_bound))
    axes.plot(marked_x_values, marked_means, "^", color=colour, markersize=7)


def _get_lower_bound_entries(axes: Axes, points: Sequence[Any]) -> list[LegendEntry]:
    if not any(point["is_lower_bound"] for point in points):
        return []
    return [(axes.plot([], [], "k^")[0], "cut off: a lower bound")]


def _get_estimates(rows: Sequence[Mapping[str, object]], metric: Metric) -> list[EstimateRecord]:
    """Return the estimates of a `metric` that every row or curve point has."""
    return [cast(EstimateRecord, row[metric]) for row in rows]


def _get_means(rows: Sequence[Mapping[str, object]], metric: Metric) -> list[float]:
    return [estimate["mean"] for estimate in _get_estimates(rows, metric)]


def _create_dot_plot(
    label: str, title: str, x_label: str, rows: Sequence[PooledRow], metric: Metric
) -> tuple[Figure, Axes]:
    figure, axes = create_chart(label, title, x_label, "", height=1.2 + 0.34 * len(rows))
    positions = range(len(rows))
    error_bars = compute_error_bars(_get_estimates(rows, metric))
    axes.errorbar(_get_means(rows, metric), positions, xerr=error_bars, fmt="o", capsize=3, clip_on=False)
    names = [f"{row['agent']} ({row['group']})" if row["rank"] is None else row["agent"] for row in rows]
    axes.set_yticks(positions, [format_label(name, 32) for name in names], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", color="#e4e7eb")
    return figure, axes


def plot_ranking(rows: Sequence[PooledRow], title: str) -> Figure:
    """Plot the gap, or else the cost, of the first `MAX_DOTS` agents."""
    heading = title
    if len(rows) > MAX_DOTS:
        heading += f": the first {MAX_DOTS} of {len(rows):,} agents"
    metric, x_label = select_metric(rows)
    plotted_rows = rows[:MAX_DOTS]
    figure, axes = _create_dot_plot(f"ranking {title}", heading, x_label, plotted_rows, metric)
    set_metric_scale(axes, "x", _get_means(plotted_rows, metric), metric)
    return figure


def plot_regret_bounds(rows: Sequence[PooledRow], title: str) -> Figure | None:
    """Plot each rule's regret beside its bound. Return None if no row has a bound."""
    bounded_rows = [row for row in rows if row["regret_bound"] is not None][:MAX_DOTS]
    if not bounded_rows:
        return None
    heading = f"{title}: regret (dot) and its guarantee (bar)"
    figure, axes = _create_dot_plot(f"regret {title}", heading, "regret", bounded_rows, "regret")
    bounds = np.array([row["regret_bound"] for row in bounded_rows])
    axes.plot(bounds, range(len(bounds)), "|", color=COLOURS[1], markersize=14, markeredgewidth=2)
    return figure


def plot_learning_curves(rows: Sequence[PooledRow], title: str, run_agents: Sequence[str]) -> Figure | None:
    """Plot one line for each training seed. Return None if no row has a learning curve."""
    learner_rows = [row for row in rows if row["curves"]][:MAX_LINES]
    if not learner_rows:
        return None
    metric, y_label = select_metric(rows)
    heading = f"{title}: a line for each training seed"
    figure, axes = create_chart(f"learning curves {title}", heading, "training steps", y_label)
    entries: list[LegendEntry] = []
    for row, style in zip(learner_rows, _assign_styles([row["agent"] for row in learner_rows], run_agents)):
        for curve in row["curves"]:
            steps = [point["steps"] for point in curve]
            (line,) = axes.plot(steps, _get_means(curve, metric), marker=".", alpha=0.8, **style)
            _mark_lower_bounds(axes, steps, curve, metric, style["color"])
        entries.append((line, row["agent"]))
    points = [point for row in learner_rows for curve in row["curves"] for point in curve]
    entries += _get_lower_bound_entries(axes, points)
    set_metric_scale(axes, "y", _get_means(points, metric), metric)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.locator_params(axis="x", nbins=5)
    add_legend(axes, entries)
    return figure


def plot_gap_by_step(rows: Sequence[PooledRow], title: str, run_agents: Sequence[str]) -> Figure | None:
    """Plot the gap that arises at each step of an episode. Return None if no row has a loss map."""
    curves = {
        row["agent"]: row["losses"]["by_step"]
        for row in rows
        if row["losses"] and row["losses"].get("by_step")
    }
    if not curves:
        return None
    figure, axes = create_chart(
        f"gap by step {title}", f"{title}: the gap at each step", STEP_AXIS_LABEL, select_metric(rows)[1]
    )
    entries: list[LegendEntry] = []
    agents = list(curves)[:MAX_LINES]
    for agent, style in zip(agents, _assign_styles(agents, run_agents)):
        (line,) = axes.plot(curves[agent]["steps"], curves[agent]["gap"], linewidth=1, **style)
        entries.append((line, agent))
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    add_legend(axes, entries)
    return figure


def sweeps(rows: Sequence[PooledRow]) -> Iterator[Figure]:
    """Plot the gap, or else the cost, against each swept environment parameter and agent option.

    Args:
        rows: The rows of all rankings of a run.

    Returns:
        One figure for each swept name and each of the first 6 combinations of the other parameters; at most 24.
    """
    panels = []
    for grid_key in _GRID_KEYS:
        for name in dict.fromkeys(name for row in rows for name in row[grid_key]):
            swept_rows = [row for row in rows if name in row[grid_key]]
            groups = group_by(
                swept_rows, functools.partial(_format_sweep_title, grid_key=grid_key, name=name)
            )
            panels += [(group, grid_key, name) for group in groups[:MAX_FIGURES_PER_PARAMETER]]
    run_agents = list_agents(rows)
    return (_plot_sweep(*panel, run_agents) for panel in panels[:MAX_SWEEP_FIGURES])


def _format_sweep_title(row: PooledRow, grid_key: GridKey, name: str) -> str:
    """Format the environment with the parameters that are fixed while `name` varies."""
    fixed_params = {key: value for key, value in row["set"].items() if key != name or grid_key != "swept"}
    return format_env_title(row["env"], fixed_params)


def _plot_sweep(rows: Sequence[PooledRow], grid_key: GridKey, name: str, run_agents: Sequence[str]) -> Figure:
    is_numeric = all(isinstance(row[grid_key][name], Real) for row in rows)
    if is_numeric:
        rows = sorted(rows, key=lambda row: row[grid_key][name])

    def get_x_value(row: PooledRow) -> Any:
        return row[grid_key][name] if is_numeric else format_label(row[grid_key][name], 16)

    def get_series_name(row: PooledRow) -> str:
        if grid_key == "swept":
            return row["agent"]
        return row["agent"].replace(f"{name}={row[grid_key][name]}", f"{name}=…")

    title = _format_sweep_title(rows[0], grid_key, name)
    metric, y_label = select_metric(rows)
    figure, axes = create_chart(f"{metric} by {name} {title}", title, name, y_label)
    entries: list[LegendEntry] = []
    series_by_name = {
        get_series_name(series[0]): series for series in group_by(rows, get_series_name)[:MAX_LINES]
    }
    series_names = sorted(series_by_name)
    for series_name, style in zip(series_names, _assign_styles(series_names, run_agents)):
        series = series_by_name[series_name]
        x_values = list(map(get_x_value, series))
        error_bars = compute_error_bars(_get_estimates(series, metric))
        handle = axes.errorbar(
            x_values, _get_means(series, metric), error_bars, marker="o", markersize=4, **style
        )
        _mark_lower_bounds(axes, x_values, series, metric, style["color"])
        entries.append((handle, series_name))
    entries += _get_lower_bound_entries(axes, rows)
    facts_by_x = {get_x_value(row): {"optimum": row["optimum"], **row["facts"]} for row in rows}
    if metric == "cost":
        entries += _plot_reference_costs(axes, facts_by_x)
    set_metric_scale(axes, "y", _get_means(rows, metric), metric)
    x_values = list(facts_by_x)
    if is_numeric and 0 < 8 * min(x_values) <= max(x_values):
        axes.set_xscale("log")
        axes.set_xticks(x_values[:: 1 + len(x_values) // 9], minor=False)
        axes.xaxis.set_major_formatter(PLAIN_NUMBER_FORMATTER)
        axes.set_xticks([], minor=True)
    add_legend(axes, entries)
    return figure


def _plot_reference_costs(
    axes: Axes, facts_by_x: Mapping[Any, Mapping[str, float | None]]
) -> list[LegendEntry]:
    """Draw a black line for each exactly known cost, such as the optimum or a bound."""
    cost_names = dict.fromkeys(
        name
        for facts in facts_by_x.values()
        for name, value in facts.items()
        if value and "error" not in name
    )
    entries: list[LegendEntry] = []
    for name, line_style in zip(cost_names, itertools.cycle(["--", ":", "-."])):
        costs = [facts.get(name) or np.nan for facts in facts_by_x.values()]
        (line,) = axes.plot(list(facts_by_x), costs, color="black", linestyle=line_style, linewidth=1)
        entries.append((line, name))
    return entries

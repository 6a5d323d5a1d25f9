"""The figure of a replay."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from coinrace.evaluation.replay.compare import Replay
from coinrace.evaluation.report.axes import (
    COLOURS,
    PLAIN_NUMBER_FORMATTER,
    LegendEntry,
    add_legend,
    format_label,
)


def plot_replay(replay: Replay) -> Figure:
    """Plot each rule's regret by round, and the largest expert weights of the first rule that has weights."""
    figure = Figure((7.5, 6), layout="constrained")
    regret_axes, weight_axes = figure.subplots(2, sharex=True)
    entries: list[LegendEntry] = []
    for (name, snapshots), colour in zip(replay.history.items(), itertools.cycle(COLOURS)):
        rounds = [snapshot.round for snapshot in snapshots]
        (line,) = regret_axes.plot(rounds, [snapshot.regret for snapshot in snapshots], color=colour)
        entries.append((line, name))
    regret_axes.set(ylabel=f"regret ({replay.loss})", yscale="symlog")
    regret_axes.yaxis.set_major_formatter(PLAIN_NUMBER_FORMATTER)
    add_legend(regret_axes, entries)
    for name, snapshots in replay.history.items():
        if snapshots[0].weights is None:
            continue
        weights = np.array([snapshot.weights for snapshot in snapshots])
        entries = []
        for expert_index, colour in zip(np.argsort(-weights.mean(axis=0)), COLOURS):
            (line,) = weight_axes.plot(rounds, weights[:, expert_index], color=colour)
            entries.append((line, replay.expert_order[expert_index]))
        weight_axes.set(xlabel="round", ylabel=format_label(f"weights of {name}", 30))
        add_legend(weight_axes, entries)
        break
    return figure

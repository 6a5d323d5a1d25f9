"""The map of losses, for a report's row or a single result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from coinrace.evaluation.report.axes import create_chart, select_metric


def plot_loss_map(row: Mapping[str, Any], title: str) -> Figure:
    """Plot the gap by state as a heat map. `row["losses"]` must not be None."""
    losses = row["losses"]
    heading = f"{title}: where {row['agent']} loses"
    if losses["approximate"]:
        heading += " (approximate)"
    figure, axes = create_chart(f"losses {row['agent']} {title}", heading, *losses["axes"])
    mesh = axes.pcolormesh(
        *losses["axes"].values(), np.transpose(losses["grid"]), cmap="Oranges", vmin=0, rasterized=True
    )
    figure.colorbar(mesh, label=f"{select_metric([row])[1]} per episode")
    return figure

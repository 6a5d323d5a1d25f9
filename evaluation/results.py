"""The result of an evaluation, its JSON form, and the ranking of results."""

import html
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from coinrace.envs.checks import InputError, escape_control_characters
from coinrace.envs.records import Array
from coinrace.evaluation.statistics.estimates import (
    STEP_AXIS_LABEL,
    Estimate,
    EstimateRecord,
    Proportion,
    bin_gap_by_step,
    format_interval,
)
lazy from coinrace.evaluation.datasets.dataset import Dataset
lazy from coinrace.evaluation.report.loss_figure import plot_loss_map

# As in typeshed: `X | MaybeNone` can be None at run time, but type checkers accept X's attributes without a test.
type MaybeNone = Any

MAX_UNREADABLE_FRACTION = 0.05  # above this, every display of a gap has a warning

_GROUP_ORDER = ("", "proven", "no proof", "cut off", "errs too often")
_UNRANKED_GROUPS = ("cut off", "errs too often")


class Measurements(TypedDict):
    """The keys that describe one agent on one environment. `Result` documents the required ones.

    Attributes:
        set: The environment parameters that the user set, for the title of a table.
        network: The network of one of our learners.
        seeds: The number of pooled training seeds, or None for an agent that is not trained.
        trained_steps: The number of steps that training took.
        training_note: A caveat about the training.
    """

    env: str
    params: dict[str, Any]
    agent: str
    episodes: int
    seed: int
    unit: str
    cost: EstimateRecord
    gap: EstimateRecord | None
    truncated: EstimateRecord
    error: EstimateRecord | None
    regret: EstimateRecord | None
    regret_bound: float | None
    deviated: int | None
    optimum: float | None
    allowed_error: float | None
    proven: bool
    facts: dict[str, float]
    note: str
    losses: dict[str, Any] | None
    is_lower_bound: bool
    unreadable: NotRequired[int | None]
    has_many_unreadable: NotRequired[bool]
    prompt_version: NotRequired[int | None]
    output_type: NotRequired[str | None]
    bayes_gap: NotRequired[EstimateRecord | None]
    gap_by_episode: NotRequired[list[EstimateRecord] | None]
    bayes_gap_by_episode: NotRequired[list[EstimateRecord] | None]
    network: NotRequired[str | None]
    set: NotRequired[dict[str, Any]]
    seeds: NotRequired[int | None]
    trained_steps: NotRequired[int | None]
    training_note: NotRequired[str | None]


class ResultRecord(Measurements):
    """The return value of `Result.to_json`."""

    steps: int


class RankedRow(Measurements):
    """One row of a ranking.

    Attributes:
        group: The group within which the row is ranked.
        rank: The rank, from 1, or None if the group is not ranked.
        behind_best: The paired difference from the first row, where per-episode data is available.
    """

    group: str
    rank: int | None
    behind_best: NotRequired[EstimateRecord | None]


@dataclass(frozen=True)
class Result:
    """The outcome of `coinrace.evaluate`. It prints as a short summary, and is a table in a notebook.

    Attributes:
        env: The environment id.
        params: The environment's parameters.
        agent: The policy's name.
        episodes: The number of episodes played.
        seed: The seed of the episodes.
        unit: The unit of the cost, such as "tosses".
        cost: The mean cost of an episode.
        gap: The expected cost above the optimum. None if no optimum is known. With hidden tasks, the optimum is that
            of an oracle who knows the task.
        truncated: The fraction of episodes that reached the step limit. If it is positive, `cost` and `gap` are
            lower bounds.
        error: The fraction of episodes that did not end on a correct coin. None outside the coin problems.
        regret: The loss above the best expert's, or in a bandit the best coin's. None elsewhere.
        regret_bound: The upper bound on the regret from a classical rule's theorem, or None.
        deviated: The number of episodes with a suboptimal action. None if `gap` is None.
        optimum: The optimal policy's cost, or None if it is not known exactly.
        allowed_error: The maximum error rate, for problems in which the agent decides when to stop.
        proven: Whether the agent provably keeps within `allowed_error`.
        steps: The total number of steps in all episodes.
        facts: Other exact values, such as the optimal policy's error rate.
        note: Caveats, such as why `gap` is None or why fewer episodes were played. Empty if there are none.
        losses: With `map_losses=True`, the gap by state and by step. `plot_losses` draws it.
        per_episode: A record array with each episode's cost, gap and steps.
        unreadable: With `TextEnv`, the number of replies that were replaced by a random action.
        prompt_version: With `TextEnv`, the version of the prompts and the parser.
        output_type: How the policy's outputs were decoded: "action", "stake", "pick", "logits" or
            "probabilities".
        bayes_gap: With hidden tasks, the expected cost above that of the best policy that does not know the task.
            None where that policy is unknown.
        gap_by_episode: With `episodes_per_task`, the gap of the first episode of a series, of the second, and so on.
        bayes_gap_by_episode: The same for `bayes_gap`.
        trace: With `record=True`, a `Dataset` of the steps, as the innermost environment saw them.
    """

    env: str
    params: dict[str, Any]
    agent: str
    episodes: int
    seed: int
    unit: str
    cost: Estimate
    gap: Estimate | MaybeNone
    truncated: Proportion
    error: Proportion | MaybeNone
    regret: Estimate | MaybeNone
    regret_bound: float | None
    deviated: int | None
    optimum: float | None
    allowed_error: float | None
    proven: bool
    steps: int
    facts: dict[str, float]
    note: str
    losses: dict[str, Any] | None = field(repr=False)
    per_episode: Array = field(repr=False, compare=False)
    unreadable: int | None = None
    output_type: str | None = None
    bayes_gap: Estimate | MaybeNone = None
    gap_by_episode: tuple[Estimate, ...] | MaybeNone = None
    bayes_gap_by_episode: tuple[Estimate, ...] | MaybeNone = None
    prompt_version: int | None = None
    trace: Dataset | MaybeNone = field(default=None, repr=False, compare=False)

    @property
    def is_lower_bound(self) -> bool:
        """Whether any episode was truncated, which makes `cost` and `gap` lower bounds."""
        return self.truncated > 0

    @property
    def has_many_unreadable(self) -> bool:
        """Whether more than 5% of the replies were unreadable, so that the gap partly measures random play."""
        return (self.unreadable or 0) > MAX_UNREADABLE_FRACTION * self.steps

    def to_json(self) -> ResultRecord:
        """Convert the result to JSON-compatible values.

        Returns:
            `is_lower_bound`, `has_many_unreadable` and every attribute except `per_episode` and `trace`. An estimate
            becomes a dict with `mean`, `low` and `high`.
        """
        record = {
            name: _convert_to_json(value)
            for name, value in vars(self).items()
            if name not in ("per_episode", "trace")
        }
        flags = {"is_lower_bound": self.is_lower_bound, "has_many_unreadable": self.has_many_unreadable}
        return cast(ResultRecord, record | flags)

    def plot_losses(self) -> Any:
        """Draw the gap that arises in each cell of a grid of states.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If `evaluate` did not have `map_losses=True`, or no action had a gap.
        """
        if self.losses is None:
            raise InputError("plot_losses needs a gap, and evaluate(..., map_losses=True)")
        if not self.losses["axes"]:
            raise InputError("there are no losses to plot: every action was optimal")
        return plot_loss_map(self.to_json(), self.env)

    def plot_gap_by_step(self) -> Any:
        """Draw the mean gap that arises at each step of an episode. The curve sums to the gap.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If there is no gap, or `evaluate` had neither `record=True` nor `map_losses=True`.
        """
        from matplotlib.figure import Figure

        if self.trace is not None and self.trace.gaps is not None:
            step_counts = self.per_episode["steps"]
            step_indices = np.arange(len(self.trace)) - np.repeat(
                step_counts.cumsum() - step_counts, step_counts
            )
            curve = bin_gap_by_step(np.bincount(step_indices, self.trace.gaps) / self.episodes)
        elif self.losses is not None:
            curve = self.losses["by_step"]
        else:
            raise InputError(
                "plot_gap_by_step needs a gap, and evaluate(..., record=True) or map_losses=True"
            )
        figure = Figure(figsize=(6, 3.2), layout="constrained")
        axes = figure.subplots()
        axes.plot(curve["steps"], curve["gap"])
        axes.set(xlabel=STEP_AXIS_LABEL, ylabel=f"mean {self._get_gap_label()} ({self.unit})")
        axes.set_ylim(bottom=min(0, *curve["gap"], 0))
        return figure

    def _get_gap_label(self) -> str:
        return "gap to an oracle" if self.params.get("tasks") else "gap"

    def __str__(self) -> str:
        summary = self._build_summary()
        label_width = max(map(len, summary))
        return "\n".join(f"{label:<{label_width}}  {text}" for label, text in summary.items())

    def _repr_html_(self) -> str:
        # Notebooks typeset text between dollar signs as mathematics, unless it is in one of these classes.
        rows = "".join(
            f'<tr><th>{html.escape(label)}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
            for label, text in self._build_summary().items()
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _build_summary(self) -> dict[str, str]:
        """Return the summary's lines by label, without those that do not apply."""
        record = self.to_json()
        cost = format_interval(record["cost"], is_cost_lower_bound(record))
        summary = {
            "agent": self.agent,
            "env": self.env,
            "episodes": f"{self.episodes:,}, with 95% intervals in brackets",
            "cost": f"{cost} {self.unit}",
            self._get_gap_label(): "unknown"
            if record["gap"] is None
            else format_interval(record["gap"], self.is_lower_bound),
        }
        if bayes_gap := record.get("bayes_gap"):
            summary["Bayes gap"] = format_interval(bayes_gap, self.is_lower_bound)
        for label, gaps in (("gap", self.gap_by_episode), ("Bayes gap", self.bayes_gap_by_episode)):
            if gaps:
                summary[f"{label} by episode"] = ", ".join(f"{gap.mean:.4g}" for gap in gaps[:20])
        if record["error"] is not None:
            summary["error"] = format_interval(record["error"], as_percent=True)
        if record["regret"] is not None and self.unit != "regret":
            summary["regret"] = format_interval(record["regret"])
        if self.is_lower_bound:
            truncated = format_interval(record["truncated"], as_percent=True)
            summary["truncated"] = f"{truncated} of the episodes; ≥ marks a lower bound"
        if self.unreadable:
            summary["unreadable"] = f"{self.unreadable:,} replies became random actions"
        if self.prompt_version:
            summary["prompts"] = f"version {self.prompt_version}"
        if self.output_type:
            summary["output_type"] = self.output_type
        if self.note:
            summary["note"] = self.note
        return {label: escape_control_characters(text) for label, text in summary.items()}


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_convert_to_json, value))
    return value.to_json() if isinstance(value, Estimate | Proportion) else value


def is_cost_lower_bound(row: Measurements) -> bool:
    """Return whether the cost is a lower bound. A truncated regret is not: it can decrease in later rounds."""
    return row["is_lower_bound"] and row["unit"] != "regret"


def get_optimum(row: Measurements) -> float | None:
    """Return the denominator of the relative gap: the exact optimum, or else cost - gap. None unless positive."""
    if row["gap"] is None:
        return None
    optimum = row["optimum"]
    if optimum is None:
        optimum = row["cost"]["mean"] - row["gap"]["mean"]
    return optimum if optimum > 0 else None


def get_shared_optimum(rows: Sequence[Measurements]) -> float | None:
    """Return one optimum for all rows of an environment. A row with truncated episodes cannot estimate it."""
    usable_rows = (row for row in rows if row["optimum"] is not None or not row["is_lower_bound"])
    return next(map(get_optimum, usable_rows), None)


def get_relative_gap(row: Measurements, optimum: float | None) -> float | None:
    """Return gap / `optimum`, or None if either is unknown."""
    return row["gap"]["mean"] / optimum if row["gap"] and optimum else None


def get_ranking_estimate(row: Measurements) -> EstimateRecord:
    """Return the estimate by which `row` is ranked: the gap, or the cost if no optimum is known."""
    return row["gap"] or row["cost"]


def rank_results(rows: Sequence[Measurements]) -> list[RankedRow]:
    """Sort one environment's rows, best first.

    Rows with truncated episodes follow all complete rows. Where agents decide when to stop, those with a proof
    are ranked separately, and one whose error rate exceeds `allowed_error` gets no rank.

    Args:
        rows: One row for each agent.

    Returns:
        Copies of the rows, with `group` and `rank` added. Tied rows have the same rank.
    """

    def get_sort_key(row: Measurements) -> tuple[int, float, float]:
        group_index = _GROUP_ORDER.index(_get_group(row))
        return group_index, row["truncated"]["mean"], get_ranking_estimate(row)["mean"]

    ranked_rows: list[RankedRow] = []
    for group, members in itertools.groupby(sorted(rows, key=get_sort_key), _get_group):
        rank = 1
        for position, row in enumerate(members, 1):
            if position > 1 and not _are_tied(ranked_rows[-1], row):
                rank = position
            ranking = {"group": group, "rank": None if group in _UNRANKED_GROUPS else rank}
            ranked_rows.append(cast(RankedRow, {**row, **ranking}))
    return ranked_rows


def _get_group(row: Measurements) -> str:
    allowed_error = row["allowed_error"]
    if allowed_error is not None and row["error"] and row["error"]["mean"] > allowed_error:
        return "errs too often"
    if row["is_lower_bound"]:
        return "cut off"
    if allowed_error is None:
        return ""
    return "proven" if row["proven"] else "no proof"


def _are_tied(row: Measurements, other_row: Measurements) -> bool:
    mean = get_ranking_estimate(row)["mean"]
    other_mean = get_ranking_estimate(other_row)["mean"]
    return math.isclose(mean, other_mean, rel_tol=1e-9, abs_tol=1e-9)

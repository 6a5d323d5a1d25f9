"""`ReportTable`, which the terminal, HTML, Markdown and LaTeX outputs share, and the table of one ranking."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coinrace.envs.checks import escape_control_characters
lazy from coinrace.evaluation.results import (
    RankedRow,
    get_relative_gap,
    get_shared_optimum,
    is_cost_lower_bound,
)
lazy from coinrace.evaluation.statistics.estimates import (
    MIN_RELIABLE_DEVIATIONS,
    EstimateRecord,
    format_interval,
)

_MAX_LIST_TEXT_LENGTH = 40
_RANKING_LEGEND = frozendict(
    {
        "group": "agents are ranked within a group; those that were cut off, or err too often, get no rank",
        "network": "the learner's network; mlp, lstm, gru and transformer are generic, and the others are "
        "built for the task",
        "seeds": "how many training seeds the row averages",
        "trained for": "the steps that training took; coinrace's own learners round their budget up to whole rollouts",
        "gap": "the expected cost above that of the optimal policy",
        "gap to an oracle": "the expected cost above that of an oracle who knows each episode's task",
        "Bayes gap": "the expected cost above that of the best policy that does not know the task",
        "gap by episode": "the gap in the first episode on a task, in the second, and so on",
        "of optimum": "the gap as a fraction of the optimal policy's cost, or with hidden tasks the oracle's",
        "behind the best": "the difference from the first row, on the same episodes",
        "error rate": "the fraction of episodes that did not end on a correct coin",
        "regret": "the loss beyond the best expert's or coin's, in the steps played",
        "regret bound": "the most regret that the rule's theorem allows, given the best expert's mistakes in "
        "these episodes; the rule's exact worst case can be smaller",
        "cut off": "the fraction of episodes that reached the step limit",
    }
)


class ReportTable(NamedTuple):
    """A table whose cells are already formatted.

    Attributes:
        title: The table's title.
        header: The column names.
        rows: The cells of each row.
        notes: Sentences to print below the table.
        legend: A description of each column, by name.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    legend: Mapping[str, str] = frozendict()

    def get_footnotes(self) -> list[str]:
        """Return the notes, followed by one line for each legend entry."""
        return [*self.notes, *(f"{column}: {description}." for column, description in self.legend.items())]


def build_table(
    title: str,
    rows: Sequence[Mapping[str, Any]],
    notes: Sequence[str] = (),
    legend: Mapping[str, str] = frozendict(),
) -> ReportTable:
    """Build a table with control characters escaped. Empty columns and their legend entries are omitted."""
    all_columns = rows[0] if rows else ()
    columns = [column for column in all_columns if any(row[column] not in (None, "") for row in rows)]
    cells = [
        ["" if row[column] is None else escape_control_characters(row[column]) for column in columns]
        for row in rows
    ]
    return ReportTable(
        title=escape_control_characters(title),
        header=list(map(escape_control_characters, columns)),
        rows=cells,
        notes=[escape_control_characters(note) for note in notes if note],
        legend={escape_control_characters(column): legend[column] for column in columns if column in legend},
    )


def interval(
    estimate: EstimateRecord | Mapping[str, float] | None, at_least: bool = False, percent: bool = False
) -> str:
    """Format an optional estimate as a table cell.

    Args:
        estimate: A dict with the keys `mean`, `low` and `high`, or None.
        at_least: Whether to mark the value as a lower bound, with "≥".
        percent: Whether to format the value as a percentage.

    Returns:
        `mean (low, high)`; only the mean if the interval has no width; or "" if `estimate` is None.
    """
    if estimate is None:
        return ""
    return format_interval(estimate, is_lower_bound=at_least, as_percent=percent)


def format_env_title(env_id: str, params: Mapping[str, Any]) -> str:
    """Format an environment and its `params` as a title. A long list is shown as its length."""
    parts = []
    for name, value in params.items():
        if isinstance(value, list | tuple) and len(str(value)) > _MAX_LIST_TEXT_LENGTH:
            parts.append(f"{len(value)} {name}")
        else:
            parts.append(f"{name}={value}")
    return f"{env_id} ({', '.join(parts)})" if parts else env_id


def build_ranking_table(
    rows: Sequence[RankedRow], show_differences: bool = False, title: str = ""
) -> ReportTable:
    """Build the table of one environment's agents. `show_differences` adds each one's difference from the best."""
    unit = rows[0]["unit"]
    optimum = get_shared_optimum(rows)
    gap_column = "gap to an oracle" if rows[0]["params"].get("tasks") else "gap"
    table_rows = []
    for row in rows:
        is_lower_bound = row["is_lower_bound"]
        cells: dict[str, object] = {
            "rank": row["rank"] if len(rows) > 1 else None,
            "agent": row["agent"],
            "network": row.get("network"),
            "group": row["group"],
            gap_column: interval(row["gap"], is_lower_bound),
            "Bayes gap": interval(row.get("bayes_gap"), is_lower_bound),
            "of optimum": _format_relative_gap(row, optimum),
            unit: interval(row["cost"], is_cost_lower_bound(row)),
            "behind the best": interval(row.get("behind_best"), is_lower_bound) if show_differences else None,
            "error rate": interval(row["error"], percent=True),
        }
        if unit != "regret":
            cells["regret"] = interval(row["regret"])
        cells["regret bound"] = row["regret_bound"] and f"{row['regret_bound']:,.3f}"
        cells["cut off"] = interval(row["truncated"], percent=True) if is_lower_bound else None
        cells["gap by episode"] = ", ".join(
            f"{gap['mean']:.3g}" for gap in (row.get("gap_by_episode") or ())[:10]
        )
        cells["seeds"] = row.get("seeds")
        cells["trained for"] = row.get("trained_steps") and f"{row['trained_steps']:,}"
        table_rows.append(cells)
    title = title or format_env_title(rows[0]["env"], rows[0].get("set", {}))
    legend = {unit: "the mean cost of an episode", **_RANKING_LEGEND}
    return build_table(title, table_rows, _build_ranking_notes(rows), legend)


def _format_relative_gap(row: RankedRow, optimum: float | None) -> str | None:
    relative_gap = get_relative_gap(row, optimum)
    if relative_gap is None:
        return None
    prefix = "≥ " if row["is_lower_bound"] else ""
    return f"{prefix}{relative_gap:z.2%}"


def _build_ranking_notes(rows: Sequence[RankedRow]) -> list[str]:
    facts = {"optimum": rows[0]["optimum"], **rows[0]["facts"]}
    exact_values = "; ".join(f"{name} {value:,.6g}" for name, value in facts.items() if value is not None)
    introduction = f"{rows[0]['episodes']:,} episodes, with 95% intervals in brackets."
    if exact_values:
        introduction += f" Known exactly: {exact_values}."
    if "textbook bound" in facts:
        introduction += (
            " The textbook bound is the published upper bound on the optimal policy's expected cost."
        )
    notes = [introduction, *_format_result_notes(rows)]
    for row in rows:
        notes += [f"{row['agent']}: {note}" for note in _generate_agent_notes(row)]
    if any(row["is_lower_bound"] for row in rows):
        notes.append("≥ marks a lower bound: some episodes were cut off at the step limit.")
    if any(row.get("seeds") == 1 for row in rows):
        notes.append("With one training seed, an interval does not show how much another seed would differ.")
    return notes


def _format_result_notes(rows: Sequence[RankedRow]) -> Iterator[str]:
    """Yield each distinct `note` once, prefixed with its agents unless all rows have it."""
    agents_by_note: dict[str, list[str]] = {}
    for row in rows:
        if row["note"]:
            agents_by_note.setdefault(row["note"], []).append(row["agent"])
    for note, agents in agents_by_note.items():
        separator = "; " if any("," in agent for agent in agents) else ", "
        prefix = "" if len(agents) == len(rows) else f"{separator.join(agents)}: "
        yield prefix + _format_sentence(note)


def _generate_agent_notes(row: RankedRow) -> Iterator[str]:
    deviation_count = row["deviated"]
    episode_count = row["episodes"]
    if deviation_count == 0 and row["gap"] and row["gap"]["high"] > 0:
        yield f"Every action was optimal in all {episode_count:,} episodes."
    elif deviation_count and deviation_count < min(MIN_RELIABLE_DEVIATIONS, episode_count / 2):
        yield (
            f"Only {deviation_count} of {episode_count:,} episodes had an action that was not optimal, "
            "so the gap's interval is wide."
        )
    if unreadable_count := row.get("unreadable"):
        yield f"{unreadable_count:,} replies could not be read, and became random actions."
    if (training_note := row.get("training_note")) and training_note not in row["note"]:
        yield _format_sentence(training_note)


def _format_sentence(text: str) -> str:
    return text[0].upper() + text[1:].removesuffix(".") + "."

"""The tables that cover a whole run: the summary, the aggregate scores and the failed jobs."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from coinrace.envs.checks import escape_control_characters
from coinrace.evaluation.report.tables import ReportTable, build_table, format_env_title, interval
from coinrace.evaluation.results import is_cost_lower_bound
from coinrace.evaluation.statistics.pooling import PooledRow
from coinrace.evaluation.statistics.scores import MAX_COMPARED_AGENTS, ImprovementRow, OverallRow
from coinrace.evaluation.sweeps.records import FailedRecord

_MAX_SUMMARY_COLUMNS = 7
_MAX_CAUSE_LENGTH = 300


def make_unique_titles(rankings: Sequence[Sequence[PooledRow]]) -> list[str]:
    """Return a title for each ranking. Duplicate titles are numbered."""
    titles = [format_env_title(rows[0]["env"], rows[0]["set"]) for rows in rankings]
    total_counts = Counter(titles)
    running_counts = Counter[str]()
    for index, title in enumerate(titles):
        running_counts[title] += 1
        if total_counts[title] > 1:
            titles[index] = f"{title}, no. {running_counts[title]}"
    return titles


def _generate_summary_cells(rankings: Sequence[Sequence[PooledRow]]) -> Iterator[tuple[str, str, str]]:
    """Yield (agent, environment label, formatted gap) for each row. Without a gap, the cell holds the cost."""
    for rows, title in zip(rankings, make_unique_titles(rankings)):
        unit = rows[0]["unit"]
        gap_name = "gap to an oracle" if rows[0]["params"].get("tasks") else "gap"
        env_label = f"{title}: {gap_name} in {unit}" if rows[0]["gap"] else f"{title}: {unit}"
        for row in rows:
            if row["gap"]:
                cell = interval(row["gap"], row["is_lower_bound"])
            else:
                cell = interval(row["cost"], is_cost_lower_bound(row))
            if row["group"] == "errs too often":
                cell += " *"
            yield row["agent"], env_label, cell


def build_summary_tables(rankings: Sequence[Sequence[PooledRow]]) -> list[ReportTable]:
    """Build the agents × environments matrix, split into tables of at most `_MAX_SUMMARY_COLUMNS` columns.

    The environments are the columns, unless they need several tables and outnumber the agents.
    """
    cells = list(_generate_summary_cells(rankings))
    agent_count = len({agent for agent, _, _ in cells})
    row_heading = "agent"
    if len(rankings) > max(_MAX_SUMMARY_COLUMNS, agent_count):
        cells = [(env_label, agent, cell) for agent, env_label, cell in cells]
        row_heading = "environment"
    columns: dict[str, dict[str, str]] = {}
    for row_label, column_label, cell in cells:
        columns.setdefault(column_label, {})[row_label] = cell
    tables: list[ReportTable] = []
    for column_labels in itertools.batched(columns, _MAX_SUMMARY_COLUMNS, strict=False):
        row_labels = dict.fromkeys(label for column in column_labels for label in columns[column])
        rows = [
            [escape_control_characters(label), *(columns[column].get(label, "") for column in column_labels)]
            for label in row_labels
        ]
        title = "All agents on all environments"
        if tables:
            title += " (continued)"
        header = [row_heading, *map(escape_control_characters, column_labels)]
        notes = _build_summary_notes([cell for row in rows for cell in row[1:]])
        tables.append(ReportTable(title, header, rows, notes))
    return tables


def _build_summary_notes(cells: Sequence[str]) -> list[str]:
    notes = [
        "The gap is the expected cost above that of the optimal policy, or with hidden tasks of an oracle who "
        "knows the task. Where no optimum is known, the cost is shown. Lower is better, and 95% intervals are in "
        "brackets."
    ]
    if any("≥" in cell for cell in cells):
        notes.append("≥ marks a lower bound: some episodes were cut off.")
    if any("*" in cell for cell in cells):
        notes.append("* marks an agent that errs more often than allowed.")
    return notes


def build_overall_table(rows: Sequence[OverallRow]) -> ReportTable:
    """Build the table of each agent's interquartile mean score."""
    table_rows = [
        {
            "agent": row["agent"],
            "environments": row["environments"],
            "interquartile mean": interval(row["score"], row["is_lower_bound"], percent=True),
        }
        for row in rows
    ]
    legend = {
        "environments": "how many the agent played that have an optimum",
        "interquartile mean": "the mean over those environments, without the best quarter and the worst",
    }
    notes = [
        "Compare only agents that played the same environments. With hidden tasks, the gap is to an oracle."
    ]
    return build_table("Gap as a fraction of the optimum", table_rows, notes, legend)


def build_improvement_table(rows: Sequence[ImprovementRow]) -> ReportTable:
    """Build the matrix of probabilities of improvement. Its columns are the agents' numbers."""
    agents = list(dict.fromkeys(name for row in rows for name in (row["agent"], row["other"])))
    cells = {}
    for row in rows:
        probability = row["chance"]
        complement = {
            "mean": 1 - probability["mean"],
            "low": 1 - probability["high"],
            "high": 1 - probability["low"],
        }
        for pair, estimate in (
            ((row["agent"], row["other"]), probability),
            ((row["other"], row["agent"]), complement),
        ):
            cells[pair] = f"{estimate['mean']:.0%}"
            if estimate["low"] < estimate["high"]:
                cells[pair] += " ({low:.0%}, {high:.0%})".format_map(estimate)
    table_rows = [
        {"agent": f"{number}. {agent}"}
        | {str(column): cells.get((agent, other)) for column, other in enumerate(agents, 1)}
        for number, agent in enumerate(agents, 1)
    ]
    notes = [
        "A cell is the probability that the row's agent has a smaller gap than the column's, on a random environment "
        "that both played to the end and with a random training seed of each. A tie counts as half.",
        "An agent with one training seed is taken as fixed. Each interval covers at least 95%.",
        f"At most the first {MAX_COMPARED_AGENTS} agents of the table above are compared.",
    ]
    return build_table("Probability that one agent improves on another", table_rows, notes)


def build_failure_table(records: Sequence[FailedRecord]) -> ReportTable:
    """Build the table of failed jobs, with each one's cause and the path of its record."""
    table_rows = [
        {
            "environment": format_env_title(record["env"], record["params"]),
            "agent": record["agent"],
            "cause": record["cause"][:_MAX_CAUSE_LENGTH],
            "traceback in": f"jobs/{record['key']}.json",
        }
        for record in records
    ]
    return build_table("Failed jobs", table_rows)

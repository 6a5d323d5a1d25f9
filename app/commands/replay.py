"""`coinrace replay`."""

import contextlib
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from coinrace.commands.terminal import JsonOption, print_json, print_status, print_table
from coinrace.envs.checks import InputError, TooLargeError, check_choice, escape_control_characters
lazy from coinrace.envs.files import write_atomically
lazy from coinrace.envs.forecasts import find_experts
lazy from coinrace.envs.forecasts.columns import format_names
lazy from coinrace.envs.forecasts.input_table import split_names
lazy from coinrace.envs.forecasts.read_forecasts import read_forecasts
lazy from coinrace.evaluation.replay import compare
lazy from coinrace.evaluation.replay.compare import Replay
lazy from coinrace.evaluation.report.figures import rendered
lazy from coinrace.evaluation.report.replay_figure import plot_replay
lazy from coinrace.evaluation.report.tables import ReportTable, build_table

_MAX_TRACE_ROUNDS = 100_000
_PLOT_POINT_COUNT = 1000  # per line
_MAX_PRINTED_ROWS = 30  # experts or pending rounds; the JSON output has all
_TRACE_TITLES = {"log_total": "ln total", "loss": "loss", "regret": "regret", "bound": "bound"}
_RULE_TITLES = {
    "loss": "loss",
    "regret": "regret",
    "max_regret": "largest regret",
    "guarantee": "guaranteed regret",
}


def replay(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="CSV, TSV, JSON Lines or Excel, with a row for each round or forecast."
        ),
    ],
    outcome: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Who won, or two scores as OURS:THEIRS.  [default: outcome]"),
    ] = None,
    first_won: Annotated[bool, typer.Option("--first-won", help="The first-listed always won.")] = False,
    experts: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="Columns, pairs as WIN:LOSE, a prefix, or a pattern with *.  [default: all that hold advice]",
        ),
    ] = None,
    expert_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="With a row for each forecast: the experts' names.")
    ] = None,
    round_column: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="What identifies a round.  [default: the only possible column]"),
    ] = None,
    forecast_column: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="With --expert-column: the forecasts.  [default: the only possible column]"
        ),
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(metavar="first|last", help="Which revision of a forecast to score, by --order."),
    ] = None,
    outcome_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A second table, with each round's outcome.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="WORD=MEANING", help="Read a word as another, or as 1 or 0.")
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="COLUMN|file", help="The order of the rounds.  [default: by date]")
    ] = None,
    loss: Annotated[
        str | None, typer.Option(metavar="mistakes|brier", help="[default: brier for probabilities]")
    ] = None,
    agents: Annotated[
        str | None, typer.Option(metavar="A,B", help="Rules, or your own as FILE.py:NAME.")
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Print each round's weights, their total and the bound.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw regret and weights to a .png, .svg or .pdf.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="A text file's encoding, such as cp1252.  [default: detected]")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(help="A workbook's sheet.  [default: the one with the table]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score the experts in a table of forecasts, and each rule that combines them."""
    labels = {}
    for pair in label or ():
        word, separator, meaning = pair.partition("=")
        if not separator:
            raise InputError(f"--label must be WORD=MEANING, such as --label home=1; got {pair!r}")
        labels[word] = meaning
    plot_format = plot and check_choice("plot format", plot.suffix[1:].lower(), ["png", "svg", "pdf"])
    expert_specs = None if experts is None else split_names(experts)
    try:
        data = read_forecasts(
            file,
            outcome,
            expert_specs,
            first_won,
            labels,
            encoding,
            order,
            sheet,
            expert_column=expert_column,
            round_column=round_column,
            forecast_column=forecast_column,
            keep=keep,
            outcome_file=outcome_file,
        )
    except find_experts.AmbiguousExpertsError as error:
        if error.option_value is None:
            raise
        command = shlex.join(["coinrace", *sys.argv[1:], "--experts", error.option_value])
        raise InputError(f"{error.reason} Name the experts, for example: {command}") from None
    if trace and len(data.table) > _MAX_TRACE_ROUNDS:
        raise TooLargeError(
            f"--trace prints up to {_MAX_TRACE_ROUNDS:,} rounds, and this file has {len(data.table):,}"
        )
    # A comma that is followed by an option or a number belongs to the preceding agent.
    agent_names = compare.DEFAULT_AGENTS if agents is None else re.split(r",(?!\s*(?:\w+\s*=|[\d.]))", agents)
    snapshot_count = 1
    if trace:
        snapshot_count = _MAX_TRACE_ROUNDS
    elif plot:
        snapshot_count = _PLOT_POINT_COUNT
    with contextlib.redirect_stdout(sys.stderr):  # a user's policy must not print into the JSON output
        result = compare.replay(data, agent_names, moments=snapshot_count, loss=loss)
    traces = _build_traces(result) if trace else {}
    if as_json:
        print_json(result.to_json() | ({"trace": traces} if trace else {}))
    else:
        for name, snapshots in traces.items():
            print_table(_build_trace_table(name, snapshots))
        print_table(_build_expert_table(result))
        print_table(_build_rule_table(result))
        print_table(_build_pending_table(result))
    if plot and plot_format:
        write_atomically(plot, rendered(plot_replay(result), plot_format))
        print_status(f"Saved {escape_control_characters(plot)}")


def _build_traces(result: Replay) -> dict[str, list[dict[str, Any]]]:
    """Return each agent's history as JSON values, with the weights keyed by expert."""
    traces: dict[str, list[dict[str, Any]]] = {}
    for name, snapshots in result.history.items():
        traces[name] = []
        for snapshot in snapshots:
            entry = snapshot._asdict()
            if snapshot.weights is not None:
                entry["weights"] = dict(zip(result.expert_order, snapshot.weights.tolist()))
            traces[name].append(entry)
    return traces


def _format_number(value: float | None) -> str | None:
    return None if value is None else f"{value:,.4f}"


def _build_trace_table(agent_name: str, snapshots: list[dict[str, Any]]) -> ReportTable:
    rows = []
    for snapshot in snapshots:
        weights = list((snapshot["weights"] or {}).items())[:_MAX_PRINTED_ROWS]
        row = {"round": snapshot["round"]}
        row |= {f"weight of {expert}": _format_number(weight) for expert, weight in weights}
        row |= {title: _format_number(snapshot[key]) for key, title in _TRACE_TITLES.items()}
        rows.append(row)
    note = "Weights are those before the round, as fractions of their total; each began at 1."
    return build_table(agent_name, rows, [note])


def _build_expert_table(result: Replay) -> ReportTable:
    has_absences = any(scores["rounds"] < result.rounds for scores in result.experts.values())
    rows = [
        {
            "expert": name,
            "loss": _format_number(scores["loss"]),
            "rounds": f"{scores['rounds']:,}",
            "comparable loss": _format_number(scores["comparable_loss"]) if has_absences else None,
        }
        for name, scores in list(result.experts.items())[:_MAX_PRINTED_ROWS]
    ]
    notes = list(result.notes)
    if has_absences:
        notes.append("The comparable loss charges an absent expert the mean loss of those who were present.")
    if len(result.experts) > _MAX_PRINTED_ROWS:
        notes.append(
            f"These are the best {_MAX_PRINTED_ROWS} of {len(result.experts):,} experts; --json has all."
        )
    notes += [f"Rows skipped for {reason}: {count:,}." for reason, count in result.skipped.items()]
    if result.silent_experts:
        notes.append(f"Not ranked, as they gave no advice: {format_names(result.silent_experts)}.")
    if result.ordered_by:
        notes.append(f"The rounds were played in the order of {result.ordered_by!r}, not of the rows.")
    if result.ignored_columns:
        notes.append(f"Columns not used as experts: {format_names(result.ignored_columns)}.")
    return build_table(f"Experts, best first: {result.loss} loss over {result.rounds:,} rounds", rows, notes)


def _build_rule_table(result: Replay) -> ReportTable:
    rows = [
        {"rule": name} | {title: _format_number(scores[key]) for key, title in _RULE_TITLES.items()}
        for name, scores in result.agents.items()
    ]
    note = (
        "Regret is a rule's largest excess loss over any expert, in the rounds where that expert was present."
    )
    return build_table("Rules", rows, [note])


def _build_pending_table(result: Replay) -> ReportTable:
    rows = [
        {"row": bet["row"], "round": bet.get("round")}
        | {name: f"{probability:.3f}" for name, probability in bet["chances"].items()}
        for bet in result.bets[:_MAX_PRINTED_ROWS]
        if bet["chances"]
    ]
    notes = []
    if len(result.bets) > _MAX_PRINTED_ROWS:
        notes.append(f"These are the first {_MAX_PRINTED_ROWS} of {len(result.bets):,}; --json has all.")
    title = f"Rows with no outcome yet: each rule's probability of the outcome {result.horses[1]!r}"
    return build_table(title, rows, notes)

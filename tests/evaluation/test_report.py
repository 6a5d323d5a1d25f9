"""The report's tables, figures and files."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import coinrace
from coinrace.evaluation.report.figures import plot_ranking, sweeps
from coinrace.evaluation.report.page import Report
from coinrace.evaluation.report.tables import build_ranking_table
from coinrace.evaluation.results import rank_results
from tests.conftest import ROOT

FORMAT_1_RESULTS = ROOT / "tests" / "fixtures" / "run-format-1"
MARKUP_NAMES = ["<script>", "=1+1", "a_b&c", "[bold]$x_$\x1b[2J"]
BROWSER_NAMES = ["chromium", "chromium-browser", "google-chrome"]
BROWSER_PATH = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)


def run_benchmark_with_markup_names(command, tmp_path):
    """Return the command's result and the run's directory."""
    agents = ", ".join(f'{{ agent = "random", name = {json.dumps(name)} }}' for name in MARKUP_NAMES)
    (tmp_path / "s.toml").write_text(f'episodes = 10\n[[runs]]\nenv = "CoinSearch-v0"\nagents = [{agents}]')
    return command("benchmark", "s.toml"), tmp_path / "coinrace-results" / "run-001"


def test_report_opens_run_stored_in_format_1(command, tmp_path):
    shutil.copytree(FORMAT_1_RESULTS, tmp_path / "old")
    run_directory = tmp_path / "old" / "run-001"
    rows = command("report", "old", "--json").json
    records = pd.read_json(FORMAT_1_RESULTS / "run-001" / "results.jsonl", lines=True)
    assert [row["agent"] for row in rows if row["seeds"] == 2] == ["q-learning"]
    assert len(rows) == len(records) - 1
    assert rows[0]["cost"] == pytest.approx(records["cost"][0])
    assert {row["output_type"] for row in rows} == {None}
    page = (run_directory / "report.html").read_text("utf-8")
    for figure_title in (
        "a line for each training seed",
        "regret (dot) and its guarantee",
        "loses",
        "each swept parameter",
    ):
        assert figure_title in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "<b>regret bound</b>: the most regret" in page
    assert "<td>2,000</td>" in page
    pdf = (run_directory / "figures" / "learning-curves-coinsearchtabular-v0.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    summary = (run_directory / "summary.md").read_text("utf-8")
    assert all(f"| {row['agent']} " in summary and row["env"] in summary for row in rows)
    assert len(list(run_directory.rglob("*.svg"))) == len(list(run_directory.rglob("*.pdf"))) >= 5


def test_report_shows_note_of_every_row_and_every_seed(command, tmp_path, monkeypatch):
    monkeypatch.setattr(Report, "_save_figures", lambda self, figures: [])  # drawing takes seconds
    shutil.copytree(FORMAT_1_RESULTS, tmp_path / "old")
    for path in (tmp_path / "old" / "jobs").glob("*.json"):
        record = json.loads(path.read_bytes())
        if record["agent"] == "q-learning":
            record["note"] = f"seed {record['job']['replicate']} was trained with other parameters"
            path.write_text(json.dumps(record))
    outputs = [command("report", "old").out]
    outputs += [
        (tmp_path / "old" / "run-001" / name).read_text("utf-8") for name in ("report.html", "tables.md")
    ]
    expected = (
        "q-learning: Seed 0 was trained with other parameters; seed 1 was trained with other parameters."
    )
    assert [output.count(expected) for output in outputs] == [1, 1, 1]


@pytest.mark.parametrize(
    ("notes", "expected"),
    [
        (["no optimum", "no optimum", "no optimum"], ["No optimum."]),
        (["", "other alpha", "other alpha"], ["b, c: Other alpha."]),
        (["stalls", "", "other alpha"], ["a: Stalls.", "c: Other alpha."]),
    ],
)
def test_ranking_table_names_agents_of_note_unless_all_have_it(notes, expected):
    record = coinrace.evaluate("random", "CoinSearch-v0", 10).to_json()
    rows = [record | {"agent": agent, "note": note} for agent, note in zip("abc", notes)]
    assert build_ranking_table(rank_results(rows)).notes[1:] == expected


def test_ranking_table_omits_relative_gap_and_regret_lower_bound_for_truncated_race():
    record = coinrace.evaluate("random", "ExpertRace-v0", 50, env_kwargs={"max_steps": 10}).to_json()
    table = build_ranking_table(rank_results([record]))
    cells = dict(zip(table.header, table.rows[0]))
    assert "of optimum" not in cells
    assert cells["gap"].startswith("≥")
    assert "≥" not in cells["regret"]
    assert set(table.legend) == set(table.header) - {"agent"}


def test_sweeps_keep_each_agents_colour_and_mark_only_truncated_points():
    def make_row(agent, name, value):
        return {
            **{
                "agent": agent,
                "env": "E",
                "params": {},
                "unit": "tosses",
                "seeds": 1,
                "optimum": 1,
                "facts": {},
            },
            **{"swept": {name: value}, "set": {name: value}, "swept_options": {}},
            "gap": dict.fromkeys(["mean", "low", "high"], value),
            "is_lower_bound": (agent, value) == ("b", 3),
        }

    rows = [make_row(agent, "x", value) for agent in "ab" for value in (1, 2)]
    rows += [make_row("b", "y", value) for value in (1, 3)]
    x_axes, y_axes = (figure.axes[0] for figure in sweeps(rows))
    colour_a, colour_b, other_colour_b = (
        bars[0].get_color() for bars in x_axes.containers + y_axes.containers
    )
    assert colour_a != colour_b == other_colour_b
    assert [x for line in y_axes.lines if line.get_marker() == "^" for x in line.get_xdata()] == [3]


def test_plot_ranking_separates_gaps_of_different_magnitudes():
    gaps = (0, 0.002, 0.02, 900)
    rows = [
        {
            "agent": "a",
            "params": {},
            "unit": "tosses",
            "rank": 1,
            "gap": dict.fromkeys(["mean", "low", "high"], gap),
        }
        for gap in gaps
    ]
    (axes,) = plot_ranking(rows, "title").axes
    data_to_axes = axes.transData + axes.transAxes.inverted()
    x_positions = data_to_axes.transform([(gap, 0) for gap in gaps])[:, 0]
    assert x_positions[0] > 0
    assert x_positions[-1] < 1
    assert np.diff(x_positions).min() > 0.1


def test_benchmark_escapes_agent_names_in_every_output(command, tmp_path):
    result, run_directory = run_benchmark_with_markup_names(command, tmp_path)
    assert all(name in result.out for name in [*MARKUP_NAMES[:3], r"[bold]$x_$\x1b[2J"])
    assert "\x1b" not in result.out + result.err
    page = (run_directory / "report.html").read_text("utf-8")
    markdown = (run_directory / "tables.md").read_text("utf-8")
    latex = (run_directory / "tables.tex").read_text("utf-8")
    assert "<script>" not in page + markdown + latex
    assert "&lt;script&gt;" in page
    assert "a_b&amp;c" in page
    assert r"a\_b\&c" in markdown
    assert r"a\_b\&c" in latex
    assert r"{}[bold]\$x\_\$" in latex
    for name in ("ranking.csv", "overall.csv"):
        assert pd.read_csv(run_directory / name)["agent"].tolist()[:3] == ["<script>", "'=1+1", "a_b&c"]


@pytest.mark.skipif(BROWSER_PATH is None, reason=f"no browser on PATH; tried {', '.join(BROWSER_NAMES)}")
def test_browser_renders_agent_names_in_report_as_text(command, tmp_path):
    _, run_directory = run_benchmark_with_markup_names(command, tmp_path)
    flags = ["--headless", "--disable-gpu", "--disable-background-networking"]
    flags.append(f"--user-data-dir={tmp_path / 'browser'}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    arguments = [BROWSER_PATH, *flags, "--dump-dom", run_directory / "report.html"]
    dom = subprocess.run(arguments, capture_output=True, timeout=120).stdout
    assert b"<td>&lt;script&gt;</td>" in dom
    assert b"Made with" in dom

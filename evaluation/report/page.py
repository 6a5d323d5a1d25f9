"""Writes a run's report: a self-contained HTML page, the tables as Markdown, LaTeX and CSV, and the figures."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

lazy import jinja2
lazy from matplotlib.figure import Figure

from coinrace.envs.files import write_atomically
from coinrace.evaluation.report import exports, run_tables, tables
from coinrace.evaluation.statistics.pooling import PooledRow, rankings
from coinrace.evaluation.statistics.scores import compute_improvement_probabilities, compute_overall_scores
from coinrace.evaluation.sweeps.store import StoredRun
lazy from coinrace.evaluation.report import figures
lazy from coinrace.evaluation.report.loss_figure import plot_loss_map

MAX_PLOTTED_RANKINGS = 24  # later rankings get only a table
_MAX_LOSS_MAPS = 2  # for each ranking
_UNEXPORTED_KEYS = ("samples", "curves", "losses", "set", "swept", "swept_options", "scale")


class EmbeddedImage(NamedTuple):
    """A figure as the HTML page embeds it."""

    title: str
    svg_base64: str


class Section(NamedTuple):
    """A table of the HTML page, and the figures below it."""

    table: tables.ReportTable
    images: Sequence[EmbeddedImage] = ()


def _label_unreadable_agents(env_rankings: list[list[PooledRow]]) -> list[list[PooledRow]]:
    """Put the warning in the agent's name, which every table and figure shows."""
    agents = {row["agent"] for rows in env_rankings for row in rows if row.get("has_many_unreadable")}
    return [
        [
            {**row, "agent": f"{row['agent']} (often unreadable)"} if row["agent"] in agents else row
            for row in rows
        ]
        for rows in env_rankings
    ]


class Report:
    """The rankings and failures of a stored run."""

    def __init__(self, run: StoredRun) -> None:
        records = run.records()
        self.run = run
        self._exported_rankings = rankings(records)
        self.rankings = _label_unreadable_agents(self._exported_rankings)
        self.failed_records = [record for record in records if record["status"] == "failed"]
        self.missing_count = len(run.record_names) - len(records)
        self.versions = sorted({version for record in records for version in record["versions"].items()})
        self._figure_names: set[str] = set()

    def export_rows(self) -> list[dict[str, object]]:
        """Return the rows of `--json` and `ranking.csv`: each agent on each environment, then the failures."""
        completed_rows = [
            {key: value for key, value in row.items() if key not in _UNEXPORTED_KEYS} | {"status": "done"}
            for rows in self._exported_rankings
            for row in rows
        ]
        failed_rows: list[dict[str, object]] = [
            {
                "env": record["env"],
                "params": record["params"],
                "agent": record["agent"],
                "status": record["status"],
                "cause": record["cause"],
                "traceback": record["traceback"],
                "cost": None,
                "gap": None,
            }
            for record in self.failed_records
        ]
        return completed_rows + failed_rows

    def build_ranking_tables(self, show_differences: bool = False) -> Iterator[tables.ReportTable]:
        """Yield one table for each ranking."""
        for rows, title in zip(self.rankings, run_tables.make_unique_titles(self.rankings)):
            yield tables.build_ranking_table(rows, show_differences, title)

    def write_files(self) -> Path:
        """Write all report files to the run's directory, and return the path of the HTML page."""
        directory = self.run.directory
        overall_rows = compute_overall_scores(self.rankings)
        improvement_rows = compute_improvement_probabilities(
            self.rankings, [row["agent"] for row in overall_rows]
        )
        summary_tables = run_tables.build_summary_tables(self.rankings)
        all_rows = [row for rows in self.rankings for row in rows]
        sweep_heading = tables.build_table("Results against each swept parameter", [])
        sections = [
            Section(run_tables.build_failure_table(self.failed_records)),
            *map(Section, summary_tables),
            Section(sweep_heading, self._save_figures(figures.sweeps(all_rows))),
            *self._build_ranking_sections(figures.list_agents(all_rows)),
            Section(run_tables.build_overall_table(overall_rows)),
            Section(run_tables.build_improvement_table(improvement_rows)),
        ]
        sections = [section for section in sections if section.table.rows or section.images]

        all_tables = [section.table for section in sections if section.table.rows]
        for suffix, format_table in {"md": exports.format_markdown, "tex": exports.format_latex}.items():
            write_atomically(directory / f"summary.{suffix}", "\n".join(map(format_table, summary_tables)))
            write_atomically(directory / f"tables.{suffix}", "\n".join(map(format_table, all_tables)))
        write_atomically(directory / "ranking.csv", exports.format_csv(self.export_rows()))
        write_atomically(directory / "overall.csv", exports.format_csv(overall_rows))
        write_atomically(directory / "improvements.csv", exports.format_csv(improvement_rows))
        template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
        page_path = directory / "report.html"
        write_atomically(page_path, template.render(report=self, sections=sections))
        return page_path

    def _build_ranking_sections(self, run_agents: Sequence[str]) -> Iterator[Section]:
        for index, table in enumerate(self.build_ranking_tables(show_differences=True)):
            if index < MAX_PLOTTED_RANKINGS:
                yield Section(
                    table,
                    self._save_figures(_plot_ranking_figures(self.rankings[index], table.title, run_agents)),
                )
            else:
                yield Section(table)

    def _save_figures(self, unsaved_figures: Iterable[Figure]) -> list[EmbeddedImage]:
        """Write each figure as SVG and PDF, under a file name derived from its label."""
        figure_directory = self.run.directory / "figures"
        images = []
        for figure in unsaved_figures:
            name = re.sub(r"[^a-z0-9.]+", "-", str(figure.get_label()).lower()).strip("-.")[:150]
            if name in self._figure_names:
                name += f"-{len(self._figure_names)}"
            self._figure_names.add(name)
            svg = figures.rendered(figure, "svg")
            figure.set_layout_engine("none")  # the PDF reuses the SVG's layout, which is half of the time
            write_atomically(figure_directory / f"{name}.svg", svg)
            write_atomically(figure_directory / f"{name}.pdf", figures.rendered(figure, "pdf"))
            images.append(EmbeddedImage(figure.get_suptitle(), base64.b64encode(svg).decode()))
        return images


def _plot_ranking_figures(
    rows: Sequence[PooledRow], title: str, run_agents: Sequence[str]
) -> Iterator[Figure]:
    yield figures.plot_ranking(rows, title)
    if learning_curves := figures.plot_learning_curves(rows, title, run_agents):
        yield learning_curves
    if regret_bounds := figures.plot_regret_bounds(rows, title):
        yield regret_bounds
    if gap_by_step := figures.plot_gap_by_step(rows, title, run_agents):
        yield gap_by_step
    rows_with_loss_map = [row for row in rows if row["losses"] and row["losses"]["axes"]]
    for row in rows_with_loss_map[:_MAX_LOSS_MAPS]:
        yield plot_loss_map(row, title)

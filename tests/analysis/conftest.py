from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from analysis.__main__ import main
from analysis.read.discover import discover
from analysis.read.labels import Labels
from analysis.read.record import Remarks
from analysis.scoring.method import Method
from analysis.scoring.selection import algorithms, select


class Loaded:
    def __init__(self, selection, remarks):
        self.runs, self.scores, self.algorithms = selection.runs, selection.scores, algorithms(selection.scores)
        self.left_out, self.notes = remarks.left_out, "\n".join(remarks.notes)

    def rows(self, *columns):
        return self.scores[list(columns)].to_numpy().tolist()


@pytest.fixture
def load(tmp_path):
    """Reads and scores the test's folder, or the given paths."""

    def load(*paths, layout=(), algorithm=None, env_id=None, run_seed=None, **method):
        remarks = Remarks()
        records = discover(paths or (tmp_path,), Labels(layout, algorithm, env_id, run_seed), remarks)
        return Loaded(select(records, Method(**method), remarks), remarks)

    return load


@dataclass
class Report:
    out: Path
    said: str

    def table(self, name):
        return pd.read_csv(self.out / f"{name}.csv")

    def rows(self, name, *columns):
        """With None for an empty cell."""
        table = self.table(name)[list(columns)].astype(object)
        return table.where(table.notna(), None).to_numpy().tolist()


@pytest.fixture
def report(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """Runs the command on the test's folder, or on `source`, without its figures, which are the slow part."""
    monkeypatch.setattr("analysis.report.command.draw_figures", lambda *_: [])

    def report(*options, source=tmp_path):
        out = tmp_path_factory.mktemp("report")
        main(["report", str(source), *map(str, options), "--out", str(out)])
        return Report(out, capsys.readouterr().err)

    return report

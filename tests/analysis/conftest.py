import pytest

from analysis.report.options import ReportOptions
from analysis.scoring.selection import load_study


@pytest.fixture
def load(tmp_path):
    """Reads the test's folder, or the given paths, and returns the study and its notes as one text."""

    def load(*paths, **options):
        notes = []
        return load_study(ReportOptions(paths or (tmp_path,), **options), notes), "\n".join(notes)

    return load

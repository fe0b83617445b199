"""The parts of sweep.py, and what it shares with the analysis."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if not TYPE_CHECKING and __package__ == "distrl.scripts.study":  # installed
    from ...analysis.errors import UsageError
    from ...analysis.play.loader import ROOT, SHIPPED, load_script
else:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    from analysis.errors import UsageError
    from analysis.play.loader import ROOT, SHIPPED, load_script

__all__ = ["ROOT", "SHIPPED", "UsageError", "load_script"]

"""Run a grid of training runs on this machine or on SLURM: `python scripts/sweep.py list|run|submit|status GRID`.

docs/cluster.md is the manual.
"""

import sys

if __package__:  # installed, as distrl.scripts.sweep
    from .study.cli import main
else:
    from study.cli import main  # type: ignore[no-redef]

if __name__ == "__main__":
    sys.exit(main())

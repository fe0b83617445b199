"""The parts of sweep.py."""


class SweepError(Exception):
    """A refusal, shown to the user as one line."""

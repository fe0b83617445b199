"""The one error that a user is meant to see."""


class UsageError(Exception):
    """Bad input. The command line shows the message as one line and exits with code 2."""


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or doubled spaces."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())

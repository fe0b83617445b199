"""The one error that a user is meant to see."""

import unicodedata


class UsageError(Exception):
    """Bad input. The command line shows the message as one line and exits with code 2."""


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or doubled spaces, and with accents in one form."""
    text = unicodedata.normalize("NFC", text)
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())

"""The one error that a user is meant to see."""


class UserError(Exception):
    """Bad input. The command line shows the message as one line and exits with code 2."""

"""Errors that end a command with a message, not a traceback."""

USAGE_EXIT_STATUS = 2
"""The exit status after a UserError. Restarting the command would not help."""


class UserError(Exception):
    """Invalid input or configuration. The message says what the user must change."""

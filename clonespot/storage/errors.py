"""Errors that media storage backends raise."""

import errno


class StorageFullError(OSError):
    """A write was refused because it would use the filesystem's reserved space."""

    def __init__(self, message: str) -> None:
        super().__init__(errno.ENOSPC, message)

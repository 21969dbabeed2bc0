"""The exceptions that reach users as a message instead of a traceback."""


class UserError(ValueError):
    """A mistake in what the user asked for or supplied. The message names the cause."""


class Halt(UserError):
    """A budget has run out. What was done is kept, and the same command goes on from there."""

    def __init__(self, reason: str, failed: bool = True) -> None:
        super().__init__(reason)
        self.failed = failed


class DiskFull(UserError, OSError):
    """Code that outlasts other faults of storage, as the lock does, outlasts this one."""


def check_version(file: object, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(f"{file} has format version {found}, and this release reads up to {newest}; upgrade Rayground")

"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from typing import Self

from rich import progress
from rich.console import Console

LOG_SECONDS = 30

console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._bar = progress.Progress(
            progress.TextColumn(f"{title:<8}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=total, completed=done)
        self._title, self._total, self._done, self._logged = title, total, done, -float("inf")

    def __enter__(self) -> Self:
        self._bar.start()
        self.advance(0, "starting")
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def advance(self, count: int, note: str = "") -> None:
        self._done += count
        self._bar.update(self._task, completed=self._done, description=note)
        due = time.monotonic() - self._logged >= LOG_SECONDS or self._done == self._total
        if due and not console.is_terminal:
            self._logged = time.monotonic()
            console.print(f"{self._title} {self._done}/{self._total} {note}".rstrip())

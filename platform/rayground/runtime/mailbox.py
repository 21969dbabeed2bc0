"""The line between a stage's lead trainer and the driver."""

import asyncio
from contextlib import suppress
from typing import Any


class Mailbox:
    """Rows go from the lead rank to the driver, and a request to stop goes back."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any] | None] = []
        self._stopping, self._urgent, self._logged = False, asyncio.Event(), asyncio.Event()

    async def put(self, row: dict[str, Any] | None) -> bool:
        """Before a checkpoint it waits until the driver has logged the row, which it has when it comes back."""
        self._rows.append(row)
        if row and ("checkpoint_seconds" in row or self._stopping):
            self._urgent.set()
            self._logged.clear()
            await self._logged.wait()
        return self._stopping

    async def take(self, stopping: bool, seconds: float) -> list[dict[str, Any] | None]:
        """The rows that come in that time, or until the trainer waits for one to be logged."""
        self._stopping = stopping
        if not self._rows:
            self._logged.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._urgent.wait(), seconds)
        self._urgent.clear()
        rows, self._rows = self._rows, []
        return rows

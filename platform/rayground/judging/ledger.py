"""Counts of a consulted model's calls and failures, over all its actors, and the budgets on both."""

from typing import Any

import ray

from rayground.config import Role
from rayground.errors import Halt
from rayground.runtime import cluster

FORGIVEN = 10  # failures, so that a share can be judged only once it means something


class Ledger:
    def __init__(self, name: str, role: Role, spent: int = 0) -> None:
        """`name` is the role's config section. `spent` calls were made before a restart."""
        self._name, self._role = name, role
        self._calls, self._questions, self._failures = spent, 0, 0

    def spend(self, calls: int) -> None:
        if self._role.max_calls is not None and self._calls + calls > self._role.max_calls:
            raise Halt(
                f"{self._calls:,} calls are made, and {calls:,} more would pass {self._name}.max_calls "
                f"({self._role.max_calls:,}); raise it and give the same command to go on",
                failed=False,
            )
        self._calls += calls

    def settle(self, questions: int, failures: list[str]) -> None:
        """`failures` has the cause for each question that is still unanswered after its last attempt."""
        self._questions += questions
        self._failures += len(failures)
        if failures and self._failures > FORGIVEN + self._role.max_failures * self._questions:
            raise Halt(
                f"{self._failures:,} of {self._questions:,} questions got no usable reply, which is past "
                f"{self._name}.max_failures ({self._role.max_failures:g}). The last cause: {failures[-1]}"
            )


class SharedLedger(Ledger):
    """One ledger in an actor, for callers on any node. It ends with the object that made it."""

    def __init__(self, name: str, role: Role, spent: int = 0) -> None:
        self._actor: Any = cluster.beside_driver(Ledger).remote(name, role, spent)

    def spend(self, calls: int) -> None:
        ray.get(self._actor.spend.remote(calls))

    def settle(self, questions: int, failures: list[str]) -> None:
        ray.get(self._actor.settle.remote(questions, failures))

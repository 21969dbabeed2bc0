"""A pool of Ray actors that grows with its backlog, shrinks when idle, and replaces the dead.

An actor that cannot be placed yet stays pending in Ray, which is how the demand reaches Ray's autoscaler.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import ray
from ray.exceptions import RayActorError

TICK = 0.1
THRESHOLD = 0.25  # Grow if work waits this share of the time. Shrink if one actor fewer would be busy less than this.


@dataclass
class _Task:
    call: Callable[[Any], Any]  # an actor to the reference of its result
    result: Future[Any] = field(default_factory=Future)
    redone: bool = False


@dataclass(eq=False)
class _Member:
    actor: Any
    state: Literal["pending", "starting", "idle", "busy"] = "pending"
    leaving: bool = False


class ElasticPool:
    def __init__(self, actor_class: Any, arguments: Sequence[Any], least: int, most: int, window: float) -> None:
        """Each actor is given `start(*arguments)`. The size is reconsidered every `window` seconds."""
        self._class, self._arguments, self._window = actor_class, arguments, window
        self.least, self.most, self._target = least, most, least
        self.pinned: int | None = None  # a size that overrides the range
        self.replaced, self._failed_starts = 0, 0
        self._members: list[_Member] = []
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._ended: Future[None] = Future()
        threading.Thread(target=self._keep_size, daemon=True).start()

    def count(self, *states: str) -> int:
        return sum(member.state in states for member in list(self._members))

    def wait_until_placed(self) -> None:
        while self.count("starting", "idle", "busy") < min(self.least, self.pinned or self.least):
            self._raise_if_ended(TICK)

    def spread(self, call: Callable[[Any, list[Any]], Any], work: list[Any]) -> list[Any]:
        """Results in the order of the work. It is cut for the largest size, so that a backlog can show."""
        size = max(1, math.ceil(len(work) / (self.pinned or self.most)))
        parts = [work[start : start + size] for start in range(0, len(work), size)]
        tasks = [_Task(lambda actor, part=part: call(actor, part)) for part in parts]  # type: ignore[misc]
        for task in tasks:
            self._tasks.put(task)
        for task in tasks:
            wait([task.result, self._ended], return_when=FIRST_COMPLETED)
            self._raise_if_ended(0)
        return [result for task in tasks for result in task.result.result()]

    def close(self, cause: BaseException | None = None) -> None:
        with suppress(InvalidStateError):
            self._ended.set_exception(cause or RuntimeError("the pool is closed"))
        for member in list(self._members):
            ray.kill(member.actor)

    def _raise_if_ended(self, seconds: float) -> None:
        if wait([self._ended], seconds).done:
            self._ended.result()

    def _keep_size(self) -> None:
        loads, since = list[tuple[int, int]](), time.monotonic()
        while not self._ended.done():
            staying = [member for member in list(self._members) if not member.leaving]
            # While an actor starts, a backlog says nothing about the size that is needed.
            if self.count("starting") or not self.count("idle", "busy"):
                loads, since = [], time.monotonic()
            loads.append((self._tasks.qsize(), self.count("busy")))
            if time.monotonic() - since >= self._window:
                self._target = self._needed(*zip(*loads, strict=True))
                loads, since = [], time.monotonic()
            size = self.pinned or self._target
            for _ in range(size - len(staying)):
                self._members.append(member := _Member(self._class.remote()))
                threading.Thread(target=self._serve, args=(member,), daemon=True).start()
            for member in sorted(staying, key=lambda member: member.state in ("pending", "starting"))[size:]:
                member.leaving = True
            wait([self._ended], TICK)
        self.close()

    def _needed(self, waiting: Sequence[int], busy: Sequence[int]) -> int:
        working = self.count("idle", "busy")
        if fmean(map(bool, waiting)) > THRESHOLD:
            return min(max(working + max(waiting), self.least), self.most)
        return min(max(min(working, math.floor(fmean(busy) / THRESHOLD) + 1), self.least), self.most)

    def _serve(self, member: _Member) -> None:
        """One thread for each actor. It is only between tasks that an actor leaves."""
        actor = member.actor
        try:
            placed = actor.__ray_ready__.remote()
            while not (member.leaving or ray.wait([placed], timeout=TICK)[0]):
                pass
            if not member.leaving:
                member.state = "starting"
                ray.get(actor.start.remote(*self._arguments))
            while not (member.leaving or self._ended.done()):
                member.state = "idle"
                with suppress(queue.Empty):
                    self._do(self._tasks.get(timeout=TICK), member)
        except RayActorError as error:
            self.replaced += 1
            self._failed_starts = self._failed_starts + 1 if member.state == "starting" else 0
            if self._failed_starts > self.most + 1:  # It would run out of memory again, for ever.
                self.close(error)
        except Exception as error:
            self.close(error)
        finally:
            self._members.remove(member)
            ray.kill(actor)

    def _do(self, task: _Task, member: _Member) -> None:
        member.state, was_alive = "busy", False
        try:
            was_alive = ray.get(member.actor.__ray_ready__.remote())  # An actor that died idle costs no attempt.
            task.result.set_result(ray.get(task.call(member.actor)))
        except RayActorError as error:
            if was_alive and task.redone:
                task.result.set_exception(error)
            else:
                task.redone |= was_alive
                self._tasks.put(task)
            raise
        except Exception as error:
            task.result.set_exception(error)

"""Do each piece of work once, on whichever thread gets to it first."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar, cast

T = TypeVar("T")

_MAX_THREADS = 16


class _Job:
    def __init__(self) -> None:
        self.started = False
        self.done = threading.Event()
        self.result: Any = None
        self.error: BaseException | None = None
        self.followers: list[Callable[[Any], None]] = []


class Jobs:
    """Jobs by key. A caller never waits in the queue: it runs a job itself unless the job is already running.

    The threads are daemons, unlike a ThreadPoolExecutor's, so a stalled request cannot hold up the exit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_key: dict[Hashable, _Job] = {}
        self._queue: deque[Callable[[], None]] = deque()
        self._threads = 0
        self._closed = False

    def once(self, key: Hashable, task: Callable[[], T]) -> T:
        """The result or the exception of the first task given for `key`."""
        job = self._job(key)
        self._run(job, task)
        while not job.done.wait(0.2):  # a signal that another thread took wakes no wait
            pass
        if job.error:
            raise job.error
        return cast(T, job.result)

    def later(self, key: Hashable, task: Callable[[], T], then: Callable[[T], None]) -> None:
        """Like `once`, in the background. `then` follows a success; a failure is kept for `once` to raise."""
        job = self._job(key)
        with self._lock:
            job.followers.append(then)
        self._enqueue(partial(self._run, job, task))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._queue.clear()

    def _job(self, key: Hashable) -> _Job:
        return self._by_key.get(key) or self._by_key.setdefault(key, _Job())

    def _run(self, job: _Job, task: Callable[[], object]) -> None:
        with self._lock:
            mine, job.started = not job.started, True
        if mine:
            try:
                job.result = task()
            except BaseException as error:
                job.error = error
            job.done.set()
        if job.done.is_set() and not job.error:
            with self._lock:
                followers, job.followers = job.followers, []
            for follower in followers:
                self._enqueue(partial(follower, job.result), first=True)

    def _enqueue(self, call: Callable[[], None], *, first: bool = False) -> None:
        with self._lock:
            if self._closed:
                return
            (self._queue.appendleft if first else self._queue.append)(call)
            if self._threads == _MAX_THREADS:
                return
            self._threads += 1
        with contextlib.suppress(RuntimeError):  # no thread to be had: `once` still does the work
            threading.Thread(target=self._drain, name="envforge-index", daemon=True).start()

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                call = self._queue.popleft()
            with contextlib.suppress(Exception):  # only a guess at what will be needed
                call()

"""The `rayground` command as a user runs it: a process of its own, with its own embedded cluster."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid

import psutil
import requests


class Command:
    def __init__(self, *arguments, cwd=None, joins=False, module="rayground_jobs", env=(), log=None):
        self._tag = uuid.uuid4().hex
        # What the tests' own cluster has set is only for a command that joins it.
        environment = {name: value for name, value in os.environ.items() if joins or not name.startswith("RAY_")}
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=cwd,
            env={**environment, **dict(env), "RAYGROUND_TEST_TAG": self._tag, "SPT_NOENV": "1"},
            stdout=log or subprocess.PIPE,
            stderr=log or subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def finish(self):
        self.out, self.err = self.process.communicate()
        self.status = self.process.returncode
        return self

    def wait_until(self, condition, seconds=180, pause=0.02):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None, self.finish().err
            assert time.monotonic() < deadline
            time.sleep(pause)

    def processes(self):
        """All that it started, found by a variable that only they inherit."""
        return [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("RAYGROUND_TEST_TAG") == self._tag
        ]

    def survivors(self, seconds=15):
        return [
            each.cmdline()
            for each in psutil.wait_procs(self.processes(), timeout=seconds)[1]
            if each.status() != psutil.STATUS_ZOMBIE
        ]

    def kill(self):
        for process in self.processes():
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue
        self.process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    try:
        return requests.get(url, timeout=5).status_code < 500
    except requests.ConnectionError, requests.Timeout:
        return False


def rayground(*arguments, **options):
    return Command(*arguments, **options).finish()

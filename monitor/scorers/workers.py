"""This module runs a built-in scorer's risky calls in worker processes, under a time limit.

A short formula or a schema's pattern can take hours, within one call that no thread can interrupt.
So a worker ends itself when a call has used up its processor time, and the next call starts
another. Unlike the processes of `isolation`, a worker runs only our code, and sees no secrets.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from monitor.domain.errors import WorkError

MAX_BYTES = 2 << 30


class WorkerPool:
    """Up to `max_workers` processes run `script`, which needs `package` and calls `serve`."""

    def __init__(self, script: Path, seconds: float, package: str, max_workers: int = 1) -> None:
        self._script, self._seconds, self._package = script, seconds, package
        self._slots = threading.Semaphore(max_workers)
        self._idle: list[subprocess.Popen[str]] = []

    def ask(self, *question: Any) -> str:
        """Return the answer as a line of JSON, which is empty if the question ended the process."""
        with self._slots:
            process, line = None, ""
            with suppress(IndexError):
                process = self._idle.pop()
            if process is None or process.poll() is not None:
                process = self._start()
            try:
                assert process.stdin and process.stdout
                print(json.dumps(question), file=process.stdin, flush=True)
                line = process.stdout.readline()
            finally:  # If this thread is interrupted, its answer must not go to the next question.
                if line:
                    self._idle.append(process)
                else:
                    process.kill()
                    process.communicate()
            return line

    def _start(self) -> subprocess.Popen[str]:
        """Start a worker. It reads what models wrote, so its environment has no API keys."""
        process = subprocess.Popen(
            [sys.executable, "-P", self._script, str(self._seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C must let the round in flight finish.
        )
        assert process.stdout
        if not process.stdout.readline():
            process.communicate()
            fix = f"see why with: python -c 'import {self._package.replace('-', '_')}'"
            raise WorkError(f"{self._package} does not start; {fix}")
        return process


def serve(answer: Callable[..., Any]) -> None:
    """Answer one JSON line with another, until the input ends. An error gives null."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A stopping daemon finishes its round.
    with suppress(ValueError):  # On macOS, this limit cannot be set.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        question = json.loads(line)
        # Nothing handles this signal, so it ends the process wherever it is. It counts processor
        # time, so a busy machine gives the same scores.
        signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
        result = None
        with suppress(Exception):
            result = answer(*question)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(result), flush=True)

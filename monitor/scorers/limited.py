"""Questions that a built-in scorer answers in a process of its own, within a limit of time.

A short formula or a schema's pattern can take hours, within one call that no thread can interrupt.
So the process ends itself when a question has used up its time, and the next question starts
another.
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


class Limited:
    """The `script` calls `serve`, and needs the `package`. A process starts when a question finds
    none idle, up to the `most`."""

    def __init__(self, script: Path, seconds: float, package: str, most: int = 1) -> None:
        self._script, self._seconds, self._package = script, seconds, package
        self._turns = threading.Semaphore(most)
        self._idle: list[subprocess.Popen[str]] = []

    def ask(self, *question: Any) -> str:
        """Return the answer as a line of JSON, which is empty if the question ended the process."""
        with self._turns:
            process, line = None, ""
            with suppress(IndexError):
                process = self._idle.pop()
            if process is None or process.poll() is not None:
                process = self._start()
            try:
                assert process.stdin and process.stdout
                print(json.dumps(question), file=process.stdin, flush=True)
                line = process.stdout.readline()
            finally:  # if this thread is interrupted, its answer must not go to the next question
                if line:
                    self._idle.append(process)
                else:
                    process.kill()
                    process.communicate()
            return line

    def _start(self) -> subprocess.Popen[str]:
        """It reads what models wrote, so it is given no keys."""
        process = subprocess.Popen(
            [sys.executable, "-P", self._script, str(self._seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C lets the round in flight finish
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
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a daemon that is stopping finishes its round
    with suppress(ValueError):  # macOS has no such limit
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

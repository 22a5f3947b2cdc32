"""This module batches one model's forward passes across all the policies that score with it."""

import threading
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_TOKENS = 8192
MAX_PADDING = 0.2

Read = Callable[[Any, Any], Any]
"""A `Read` turns a model's output and the attention mask into one row for each window of text."""


@dataclass(eq=False)
class _Job:
    """A job is one caller's windows. `waiting` has the sorted (length, index) of those not run."""

    windows: Sequence[Any]
    read: Read
    batch_size: int
    waiting: list[tuple[int, int]]
    rows: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def finished(self) -> bool:
        return self.error is not None or len(self.rows) == len(self.windows)


class Batcher:
    """A `Batcher` has its callers' threads take turns at running a batch for all who wait.

    Each batch is built around the next job in line, so a large job cannot hold up a small one, and
    is filled with any job's windows of about the same length. A job's windows are both sides'
    replies in random order, so what they are batched with cannot favor a side.
    """

    def __init__(self, model: Any, pad: Callable[[list[Any]], Any]) -> None:
        self._model, self._pad = model, pad
        self._jobs: deque[_Job] = deque()
        self._condition = threading.Condition()
        self._running = False

    def run(self, windows: Sequence[Any], read: Read, batch_size: int) -> list[Any]:
        lengths = sorted((len(window["input_ids"]), i) for i, window in enumerate(windows))
        job = _Job(windows, read, batch_size, lengths)
        with self._condition:
            self._jobs.append(job)
        while batch := self._next_batch(job):
            try:
                self._forward(batch)
            finally:
                with self._condition:
                    self._running = False
                    self._condition.notify_all()
        if job.error:
            raise job.error
        return [job.rows[index] for index in range(len(windows))]

    def _next_batch(self, callers_job: _Job) -> dict[_Job, list[int]]:
        """Wait for the model to be free, and return a batch. It is empty once this job is done."""
        with self._condition:
            self._condition.wait_for(lambda: callers_job.finished or not self._running)
            self._jobs = deque(job for job in self._jobs if job.waiting and not job.error)
            if callers_job.finished:
                return {}
            self._running = True
            width = self._jobs[0].waiting[-1][0]
            min_width = width - max(int(MAX_PADDING * width), 4)
            room, batch = min(self._jobs[0].batch_size, max(MAX_TOKENS // width, 1)), {}
            for job in self._jobs:
                end = bisect_right(job.waiting, (width + 1, -1))
                start = max(bisect_left(job.waiting, (min_width, 0)), end - room)
                if start < end:
                    batch[job] = [index for _, index in job.waiting[start:end]]
                    del job.waiting[start:end]
                    room -= end - start
            self._jobs.rotate(-1)
            return batch

    def _forward(self, batch: dict[_Job, list[int]]) -> None:
        import torch

        try:
            inputs = self._pad([job.windows[i] for job, indexes in batch.items() for i in indexes])
            inputs, start = inputs.to(self._model.device), 0
            with torch.inference_mode():
                output = self._model(**inputs)
                tensors = {key: value for key, value in output.items() if torch.is_tensor(value)}
                for job, indexes in batch.items():
                    part, start = slice(start, start + len(indexes)), start + len(indexes)
                    share = type(output)(**{key: value[part] for key, value in tensors.items()})
                    rows = job.read(share, inputs["attention_mask"][part]).float().cpu().numpy()
                    job.rows.update(zip(indexes, rows, strict=True))
        except Exception as error:  # Jobs are retried singly, so only the one at fault fails.
            for job, indexes in batch.items():
                if len(batch) == 1:
                    job.error = error
                else:
                    self._forward({job: indexes})

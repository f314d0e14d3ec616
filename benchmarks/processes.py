"""Makes trials in many processes at once, because tracing holds Python's lock."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.measure import ON_CPU

Job = Callable[[], Any]  # makes a trial, which has a method `measure`
_PROCESSES = 15


def _in_turn(jobs: Sequence[Job], all_ready: Any, turn: Any) -> list[Any]:
    try:
        trials = [job() for job in jobs]
    finally:
        all_ready.wait()
    with turn:
        return [trial.measure() for trial in trials]


def measured(jobs: Sequence[Job]) -> list[Any]:
    """The processes take the jobs in turn. They measure one by one, once nothing compiles."""
    if ON_CPU:  # compiled programs and their constants would crowd its memory
        return [job().measure() for job in jobs]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    batches = [jobs[first::_PROCESSES] for first in range(min(_PROCESSES, len(jobs)))]
    context = multiprocessing.get_context("spawn")
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(len(batches), context, max_tasks_per_child=1) as processes,
    ):
        shared = manager.Barrier(len(batches)), manager.Lock()
        futures = [processes.submit(_in_turn, batch, *shared) for batch in batches]
        return [futures[i % _PROCESSES].result()[i // _PROCESSES] for i in range(len(jobs))]

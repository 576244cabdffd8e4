"""Runs work in dependency order. Each piece starts when it is ready, and never waits for a round to end."""

import graphlib
import heapq
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from pipeline.base import process


def run_in_order(
    waits_for: Mapping[str, Sequence[str]],
    work: Callable[[str], object],
    workers: int,
    cost: Callable[[str], float] = lambda _: 1.0,
    stop: Callable[[], object] = process.stop_all,
) -> None:
    """Call `work` on each name, in threads. Of those that are ready, the head of the longest chain goes first.

    An exception in one, or Ctrl-C, calls `stop` to end the others.
    """
    chain = _chain_costs(waits_for, cost)
    position = {name: number for number, name in enumerate(waits_for)}
    sorter = graphlib.TopologicalSorter(waits_for)
    sorter.prepare()
    ready: list[tuple[float, int, str]] = []
    running: dict[Future[object], str] = {}
    pool = ThreadPoolExecutor(workers)
    try:
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, (-chain[name], position[name], name))
            while ready and len(running) < workers:
                name = heapq.heappop(ready)[2]
                running[pool.submit(work, name)] = name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                sorter.done(running.pop(future))
    except BaseException:
        stop()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _chain_costs(waits_for: Mapping[str, Sequence[str]], cost: Callable[[str], float]) -> dict[str, float]:
    """For each name, the cost of the longest chain that starts with it."""
    after = dict.fromkeys(waits_for, 0.0)
    chain = {}
    for name in reversed(list(graphlib.TopologicalSorter(waits_for).static_order())):
        chain[name] = cost(name) + after[name]
        for earlier in waits_for[name]:
            after[earlier] = max(after[earlier], chain[name])
    return chain

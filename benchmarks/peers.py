#!/usr/bin/env python3
"""Times tilejit beside whichever peers are installed, on the same operands and by the method of `tilejit bench`.

    benchmarks/peers.py benchmarks/workloads/weight-only.yaml m=1,16 -o lines.json

Prints a Markdown table of microseconds. Each setting of each peer is checked against a float64 result, and the fastest
right one counts. A peer that is missing, unsupported, wrong or failed gets a note instead of a time.

Exit status: 0 done; 1 tilejit itself was wrong or failed; 2 bad usage or input; 3 no GPU.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from harness.contenders import CONTENDERS, Setting
from harness.problems import Problem, Unsupported, label, problem_of, read_workload
from harness.worker import Failure, Worker

Result = dict[str, Any]  # us, error and setting; or status and reason


class Trial(NamedTuple):
    name: str
    problem: Problem
    setting: Setting


def say(text: str) -> None:
    print(f"peers.py: {text}", file=sys.stderr)


def comparable(work: Sequence[str]) -> list[tuple[dict[str, Any], Problem]]:
    found = []
    for mapping in read_workload(work):
        try:
            found.append((mapping, problem_of(mapping)))
        except Unsupported as error:
            say(f"skipped {label(mapping)}, m={mapping['m']}: {error}")
    return found


def trials_of(worker: Worker, name: str, problem: Problem) -> list[Trial]:
    """Raises Failure."""
    return [Trial(name, problem, setting) for setting in worker.run("settings", name, problem)]


def compile_ahead(trials: Sequence[Trial], options: argparse.Namespace) -> None:
    """Fills the peers' caches from many processes. What fails or is left over here is met again when it is timed."""
    waiting, deadline = deque(trials), time.monotonic() + options.compile_budget

    def work() -> None:
        with contextlib.closing(Worker(options.timeout)) as worker, contextlib.suppress(IndexError):
            while time.monotonic() < deadline:
                with contextlib.suppress(Failure):
                    worker.run("compile_ahead", *waiting.popleft())

    with ThreadPoolExecutor(options.jobs) as threads:
        try:
            for job in [threads.submit(work) for _ in range(options.jobs)]:
                job.result()
        finally:
            waiting.clear()  # after Ctrl-C


def best_result(worker: Worker, name: str, problem: Problem) -> Result:
    try:
        trials = trials_of(worker, name, problem)
    except Failure as failure:
        return vars(failure)
    tried = []
    for trial in trials:
        try:
            tried.append({**worker.run("measure", *trial), "setting": trial.setting})
        except Failure as failure:
            tried.append({**vars(failure), "setting": trial.setting})
    return {**min(tried, key=lambda result: result.get("us", float("inf"))), "tried": tried}


class Table:
    """Prints each row as it comes, and each distinct reason once, at the end."""

    def __init__(self, gpu: str, names: Sequence[str]) -> None:
        self.names = names
        self.notes: dict[str, int] = {}
        print(f"Microseconds on {gpu}. In brackets, a peer's time over tilejit's.\n")
        self._print(["problem, N × K", "M", *(CONTENDERS[name].title for name in names)])
        self._print(["---"] + ["---:"] * (1 + len(names)))

    @staticmethod
    def _print(cells: Sequence[str]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    def _cell(self, name: str, results: dict[str, Result]) -> str:
        result, ours = results[name], results.get("tilejit", {}).get("us")
        if "us" in result:
            return f"{result['us']:.1f}" + (f" ({result['us'] / ours:.2f})" if ours and name != "tilejit" else "")
        note = f"{CONTENDERS[name].title}, {result['status']}: {result['reason']}"
        number = self.notes.setdefault(note, len(self.notes) + 1)
        return f"[{number}]" if result["status"] == "unsupported" else f"{result['status']} [{number}]"

    def add(self, mapping: dict[str, Any], results: dict[str, Result]) -> None:
        self._print([label(mapping), str(mapping["m"]), *(self._cell(name, results) for name in self.names)])

    def close(self) -> None:
        print("".join(f"\n{number}. {note}" for note, number in self.notes.items()))


def versions(names: Sequence[str]) -> dict[str, str]:
    found = {}
    for distribution in (CONTENDERS[name].distribution for name in names):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[distribution] = importlib.metadata.version(distribution)
    return found


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("work", nargs="+", metavar="WORK", help="workload files and key=value words, as for tilejit bench")
    add("-o", dest="output", metavar="FILE", help="append a JSON line for each problem to FILE, for plot.py")
    add("--skip", action="append", default=[], choices=CONTENDERS, help="leave one out; may be repeated")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), metavar="N", help="processes that compile")
    add("--compile-budget", type=float, default=600, metavar="SECONDS", help="then compile the rest as it is timed")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for one setting of one peer on one problem")
    options = parser.parse_intermixed_args()
    if options.jobs < 1 or not options.timeout > 0:
        parser.error("--jobs and --timeout must be above 0")
    return options


def main() -> int:
    options = parse_arguments()
    problems = comparable(options.work)
    if not problems:
        return 2
    names = [name for name in CONTENDERS if name not in options.skip]
    start, ours_failed = time.monotonic(), False

    with contextlib.closing(Worker(options.timeout)) as worker, contextlib.ExitStack() as stack:
        try:
            gpu = worker.run("gpu")
            output = stack.enter_context(open(options.output or os.devnull, "a", encoding="utf-8"))
        except Failure as failure:
            say(f"PyTorch has no usable GPU: {failure.reason}")
            return 3
        except OSError as error:
            say(str(error))
            return 1

        trials = []
        for _, problem in problems:
            for name in names:
                with contextlib.suppress(Failure):
                    trials += trials_of(worker, name, problem)
        say(f"compiling for {len(trials)} trials in {options.jobs} processes")
        compile_ahead(trials, options)

        say(f"timing, after {time.monotonic() - start:.0f} s")
        table, installed = stack.enter_context(contextlib.closing(Table(gpu, names))), versions(names)
        for mapping, problem in problems:
            # tilejit goes last: a GPU that has been working slows down, and that should not count against a peer.
            results = {name: best_result(worker, name, problem) for name in reversed(names)}
            line = {"problem": mapping, "gpu": gpu, "versions": installed, "results": results}
            print(json.dumps(line), file=output, flush=True)
            table.add(mapping, results)
            ours_failed |= results.get("tilejit", {}).get("status") in ("wrong", "failed")
    return int(ours_failed)


if __name__ == "__main__":
    sys.exit(main())

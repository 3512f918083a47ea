"""Fits the cost model's constants to files of timings, and reports on a part of them that it held back."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cost_model import Floats, Model
from fitting import fit, informed_constants, values_of
from table import Constant, read_table, write_table
from timings import Card, Timings, read_card

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

LEGEND = """\
error:   how far an estimate is from its timing, either way: the median, and the 90th percentile
regret:  how much longer the timed tile with the least estimate takes than the fastest: geometric mean, and worst
untimed: problems for which the constants choose a tile of the short list that has no timing, which regret cannot see"""


def print_constants(constants: Sequence[Constant], free: Sequence[int], fitted: Floats, only: str) -> None:
    print(f"{'constant':40}{'present':>9}{'fitted':>9}  unit")
    for index in free:
        constant = constants[index]
        print(f"{constant.name:40}{constant.value:9g}{fitted[index]:9g}  {constant.unit}")
    kept = [constant.name for index, constant in enumerate(constants) if index not in free and only in constant.name]
    if kept:
        print("\nThe timings say too little about these, which keep their values:")
        print(textwrap.fill(", ".join(kept), width=120, initial_indent="  ", subsequent_indent="  "))


def figures(model: Model, values: Floats, timings: Timings) -> str:
    estimates = model.estimate(values, timings.cases)
    errors = np.maximum(estimates / timings.us, timings.us / estimates) - 1
    slowness = timings.us[timings.least(estimates)] / timings.best_us
    untimed = sum(model.choose(values, problem.case) not in problem.us for problem in timings.problems)
    return (
        f"{np.median(errors):9.1%}{np.percentile(errors, 90):9.1%}"
        f"{np.exp(np.log(slowness).mean()) - 1:9.1%}{slowness.max() - 1:9.1%}{untimed:9}"
    )


def print_card(model: Model, card: Card, present: Floats, fitted: Floats) -> None:
    print(f"\n{card.path.name}: {card.device}; {card.unused_rows} rows have no time or no legal tile")
    headings = ("problems", "timings", "error", "90%", "regret", "worst", "untimed")
    print(f"{'part':11}{'constants':10}" + "".join(f"{heading:>9}" for heading in headings))
    for part, held_back in (("fitted", False), ("held back", True)):
        problems = [problem for problem in card.problems if problem.held_back == held_back]
        if not problems:
            print(f"{part:11}has no problems")
            continue
        timings = Timings(problems)
        for name, values in (("present", present), ("fitted", fitted)):
            print(f"{part:11}{name:10}{len(problems):9}{len(timings.us):9}{figures(model, values, timings)}")


def refit(files: Sequence[Path], table: Path, library: Path, only: str, write: bool) -> None:
    model = Model(library)
    constants = read_table(table)
    if [constant.name for constant in constants] != model.names:
        raise ValueError(f"{library} has other constants than {table}. Build it again, and keep each row on one line.")
    cards = [read_card(model, path) for path in files]
    problems = [problem for card in cards for problem in card.problems if not problem.held_back]
    if not problems:
        raise ValueError("there are no timings to fit. docs/developing.md says how to collect them.")

    timings = Timings(problems)
    free = [index for index in informed_constants(model, constants, timings) if only in constants[index].name]
    if not free:
        raise ValueError(f"the timings say too little about every constant whose name holds {only!r}")
    fitted = fit(model, constants, free, timings)
    print_constants(constants, free, fitted, only)
    for card in cards:
        print_card(model, card, values_of(constants), fitted)
    print(f"\n{LEGEND}")
    if write:
        write_table(table, dict(zip(model.names, fitted, strict=True)))
        print(f"\nWrote the fitted values to {table}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fit-costs", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="default: benchmarks/costs/timings/*.csv")
    parser.add_argument("--write", action="store_true", help="put the fitted values into the table")
    parser.add_argument("--only", default="", metavar="TEXT", help="fit only the constants whose names hold this")
    parser.add_argument("--table", type=Path, default=ROOT / "src/codegen/costs.def", help="the table of constants")
    parser.add_argument(
        "--library",
        type=Path,
        default=ROOT / "build/benchmarks/libcost_model.so",
        help="what cost_model.c is built into",
    )
    args = parser.parse_args()
    try:
        refit(args.files or sorted(HERE.glob("timings/*.csv")), args.table, args.library, args.only, args.write)
    except (OSError, ValueError) as error:
        sys.exit(f"fit-costs: {error}")


if __name__ == "__main__":
    main()

"""The command line."""

import argparse
import http.client
import os
import signal
import sys
from pathlib import Path

from . import tools
from .lab import BenchError, Lab
from .report import Report
from .scenarios import SCENARIOS


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Benchmark atmost beside its peers.",
        epilog="Exit status: 0 if every target is met, 1 if one is missed, 2 if a scenario or its checks failed.",
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--seconds", type=positive, default=10, metavar="N", help="length of a run (default: 10)")
    parser.add_argument("--runs", type=positive, default=3, metavar="N", help="runs behind a median (default: 3)")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument(
        "--scratch", type=Path, default=Path("/var/tmp"), metavar="DIR", help="a folder on disk (default: /var/tmp)"
    )
    args = parser.parse_args()
    for name in args.scenarios:
        if name not in SCENARIOS:
            parser.error(f"no scenario is named {name}; choose from {', '.join(SCENARIOS)}")
    if args.binary and not (args.binary.is_file() and os.access(args.binary, os.X_OK)):
        parser.error(f"{args.binary} is not an executable file")
    return args


def run(args: argparse.Namespace) -> int:
    names = args.scenarios or list(SCENARIOS)
    filesystem = tools.require_disk(args.scratch)
    tools.install({program for name in names for program in SCENARIOS[name].programs})
    binary = args.binary.resolve() if args.binary else tools.build()
    print(f"{tools.machine()}, {filesystem}; medians of {args.runs} x {args.seconds} s")

    report = Report(args.seconds, args.runs)
    for name in names:
        report.begin(name)
        try:
            with Lab(args.scratch.resolve(), binary) as lab:
                SCENARIOS[name].run(lab, report)
        except (BenchError, OSError, http.client.HTTPException) as error:
            report.fail(error)
    return report.finish()


def main() -> int:
    # Treated as Ctrl-C, so that servers are stopped and scratch folders removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return run(parse())
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130

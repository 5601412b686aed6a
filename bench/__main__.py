"""The command: choose scenarios, run them one at a time, and report."""

import argparse
import io
import json
import os
import sys
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

from bench.figures import Figure, print_table
from bench.ledger import Unsound
from bench.meters import describe_machine
from bench.rig import Rig
from bench.scenarios import LONG, USUAL

SCENARIOS = {scenario.__name__.replace("_", "-"): scenario for scenario in USUAL + LONG}


def read_arguments():
    listing = [
        f"  {name:14}{'(long) ' if scenario in LONG else ''}{scenario.__doc__}"
        for name, scenario in SCENARIOS.items()
    ]
    parser = argparse.ArgumentParser(
        prog="bench",
        epilog="\n".join(["scenarios:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="by default, all but the long")
    parser.add_argument("--all", action="store_true", help="the long scenarios too")
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and durations")
    parser.add_argument("--repeats", type=int, default=3, help="short timings are medians of these")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in SCENARIOS]:
        parser.error(f"no scenario {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")
    if not 0 < arguments.scale <= 100 or arguments.repeats < 1:
        parser.error("--scale must be above 0 and at most 100, and --repeats at least 1")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"cannot write {arguments.json}")
    if arguments.all or not arguments.names:
        arguments.names = [n for n, run in SCENARIOS.items() if arguments.all or run in USUAL]
    return arguments


def run(scenario, rig):
    """A scenario's figures. If it breaks off, that is a miss too, and the others still run."""
    try:
        # A sandbox prints its nodes' logs as it closes.
        with redirect_stdout(io.StringIO()), rig.scope():
            yield from scenario(rig)
    except Unsound as error:
        yield Figure(f"Unsound: {error}", None)
    except Exception as error:
        traceback.print_exc(limit=-6)
        yield Figure(f"Broke off: {repr(error)[:150]}", None)


def main():
    arguments = read_arguments()
    for name in [name for name in os.environ if name.startswith("PG") and name != "PGTICK_PG_BIN"]:
        del os.environ[name]
    setting = describe_machine() | {"scale": arguments.scale, "repeats": arguments.repeats}
    rig = Rig(arguments.scale, arguments.repeats)
    results, finished = {}, True
    try:
        for name in arguments.names:
            print(f"{name}...", end=" ", file=sys.stderr, flush=True)
            began = time.monotonic()
            results[name] = list(run(SCENARIOS[name], rig))
            print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    except KeyboardInterrupt:
        finished = False

    print_table(results, setting)
    if arguments.json:
        rows = [{"scenario": name, **f.as_json()} for name in results for f in results[name]]
        arguments.json.write_text(json.dumps({**setting, "figures": rows}, indent=2) + "\n")
    missed = any(figure.met is False for figures in results.values() for figure in figures)
    return 0 if finished and not missed else 1


if __name__ == "__main__":
    sys.exit(main())

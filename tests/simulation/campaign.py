"""Runs many seeds on every core: python -m tests.simulation.campaign --seeds 5000"""

import argparse
import os
import subprocess
import sys
import time
from multiprocessing import Pool

from tests.simulation.scenario import run_seed

PROGRESS_SEEDS = 500


def attempt(seed, faults=None, **shape):
    """Returns the failure in one line, or None, and the CPU time taken."""
    began_s, failure = time.process_time(), None
    try:
        run_seed(seed, faults, **shape)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}".splitlines()[0]
    return failure, time.process_time() - began_s


def campaign(seeds, jobs):
    failed_count, cpu_s, began_s = 0, 0.0, time.monotonic()
    with Pool(jobs) as pool:
        outcomes = zip(seeds, pool.imap(attempt, seeds, chunksize=5), strict=True)
        for done_count, (seed, (failure, seed_s)) in enumerate(outcomes, 1):
            cpu_s += seed_s
            if failure:
                failed_count += 1
                print(f"seed {seed}: {failure}", flush=True)
            if done_count % PROGRESS_SEEDS == 0 and done_count < len(seeds):
                print(f"{done_count} of {len(seeds)} seeds run", file=sys.stderr)
    print(
        f"{len(seeds) - failed_count} seeds passed, {failed_count} failed, in "
        f"{time.monotonic() - began_s:.0f} s ({cpu_s / len(seeds):.2f} s of CPU each)"
    )
    if failed_count:
        commit = subprocess.getoutput("git describe --always --dirty 2>/dev/null") or "unknown"
        print(f"At commit {commit}, see one with: python -m {__spec__.name} --replay SEED")
    return failed_count


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give a number from 1 up")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description="Runs whole clusters under faults, from seeds.")
    parser.add_argument("--seeds", type=positive, default=5000, help="how many (default 5000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default 0)")
    parser.add_argument("--jobs", type=positive, help="processes (default: one for each core)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, showing its log")
    options = parser.parse_args()
    if options.replay is None:
        return campaign(range(options.first, options.first + options.seeds), options.jobs) > 0
    os.environ["SIMULATION_LOG"] = "1"
    print(f"seed {options.replay} passed, with fingerprint {run_seed(options.replay):08x}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

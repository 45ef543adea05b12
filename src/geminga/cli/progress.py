"""Draws the progress lines of long work as one bar, on a terminal."""

import re
import shutil
import sys

from geminga.node.failures import one_line

BAR_CELLS = 24
CLEAR_LINE = "\r\x1b[K"

_PROGRESS = re.compile(r"Progress: ((\d+) of (\d+).*)")


def print_with_progress(line: str) -> None:
    """A bar stays until the next line takes its place. Elsewhere, each line is printed."""
    line = "\t".join(map(one_line, line.split("\t")))
    if not sys.stdout.isatty():
        print(line, flush=True)
    elif match := _PROGRESS.fullmatch(line):
        filled = min(BAR_CELLS, BAR_CELLS * int(match[2]) // max(int(match[3]), 1))
        bar = f"[{'#' * filled:-<{BAR_CELLS}}] {match[1]}"
        print(CLEAR_LINE + bar[: shutil.get_terminal_size().columns - 1], end="\r", flush=True)
    else:
        print(CLEAR_LINE + line, flush=True)

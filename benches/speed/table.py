"""The results as Markdown."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path


@dataclass(frozen=True)
class Row:
    scenario: str
    target: str
    measured: str
    # None where there is no target.
    met: bool | None
    baseline: str = ""
    # Seconds to read the same bytes and find their line ends.
    read_seconds: float | None = None


def format_heading(scale: float, runs: int) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    scale_note = "" if scale == 1 else f" Sizes are {scale:g} times those that the targets are set for."
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(names, platform.machine())}, DuckDB {version('duckdb')}. "
        f"Medians of {runs} paired runs, with files in the page cache.{scale_note}\n\n"
        "| Through | Target | Measured | Met | Beside | Only reading the lines |\n|---|---|---|---|---|---|"
    )


def format_row(row: Row) -> str:
    read_seconds = "" if row.read_seconds is None else format_duration(row.read_seconds)
    met = {True: "yes", False: "no", None: ""}[row.met]
    return f"| {row.scenario} | {row.target} | {row.measured} | {met} | {row.baseline} | {read_seconds} |"


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.5 else f"{seconds * 1000:.3g} ms"


def format_mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"

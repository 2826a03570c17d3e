"""The rows for the longest wait of a POST and of a scrape during snapshots and spills, at two sizes of the state."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event

from .bench import Bench, Job
from .daemon import Daemon, run_daemon
from .scale import MODEL, PREDICTIONS, check_metric
from .table import Row, format_duration
from .timing import BenchmarkError, compute_median_ratio, run_interleaved

SMALL_ID_COUNT = 3_000_000
LARGE_ID_COUNT = 30_000_000
BATCH_ID_COUNT = 1000
BATCH_TEMPLATE = b"".join(PREDICTIONS.encode().splitlines(keepends=True)[:BATCH_ID_COUNT])
SCRAPE_INTERVAL_SECONDS = 0.02
# A waiting id takes about 47 bytes, so spilling begins at about half of the ids.
SPILL_LIMIT_BYTES_PER_ID = 28
MIN_MEMORY_LIMIT_BYTES = 1 << 20
DEFAULT_COMPACT_AFTER_BYTES = 16 << 20


@dataclass(frozen=True)
class Waits:
    # The seconds that each request took, by its kind.
    seconds: dict[str, list[float]]
    final_id_count: int


def time_scrapes(daemon: Daemon, stop_event: Event) -> list[float]:
    seconds: list[float] = []
    with closing(daemon.open_connection()) as connection:
        while not seconds or not stop_event.wait(SCRAPE_INTERVAL_SECONDS):
            started = time.perf_counter()
            daemon.send_request("/metrics", connection=connection)
            seconds.append(time.perf_counter() - started)
    return seconds


def read_snapshot_version(daemon: Daemon) -> int:
    return (daemon.data / "snapshot").stat().st_mtime_ns


def is_snapshot_thread_running(daemon: Daemon) -> bool:
    for thread in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        # A thread may end between the listing and the read.
        with suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "comm").read_text() == "snapshot\n":
                return True
    return False


def measure_waits(bench: Bench, id_count: int, with_spills: bool) -> Waits:
    """Measures from half of `id_count` ids until the first snapshot that is completed after all of them."""
    limit_bytes = max(MIN_MEMORY_LIMIT_BYTES, SPILL_LIMIT_BYTES_PER_ID * id_count) if with_spills else 16 << 30
    compact_after_bytes = DEFAULT_COMPACT_AFTER_BYTES * min(1, bench.scale)
    config = f"memory_limit = '{limit_bytes >> 10}KiB'\ncompact_after = '{compact_after_bytes / 1024:.0f}KiB'\n{MODEL}"
    with (
        run_daemon(bench, config) as daemon,
        closing(daemon.open_connection()) as connection,
        ThreadPoolExecutor(1) as background,
    ):
        posted_count, stop_event = 0, Event()

        def time_post() -> float:
            nonlocal posted_count
            batch, started = BATCH_TEMPLATE.replace(b"@", b"%d" % posted_count), time.perf_counter()
            posted_count += daemon.post_batch(batch, connection)
            return time.perf_counter() - started

        while posted_count < id_count / 2:
            time_post()
        post_seconds, scrapes = [], background.submit(time_scrapes, daemon, stop_event)
        try:
            while posted_count < id_count:
                post_seconds.append(time_post())
            snapshot_version = read_snapshot_version(daemon)
            while read_snapshot_version(daemon) == snapshot_version:
                if posted_count > 4 * id_count + 1_000_000:
                    raise BenchmarkError(f"no snapshot was written between {id_count:,} and {posted_count:,} ids")
                post_seconds.append(time_post())
            # The old snapshot and the old log are deleted after the rename.
            post_seconds.append(time_post())
            while is_snapshot_thread_running(daemon):
                post_seconds.append(time_post())
        finally:
            stop_event.set()
        waits = Waits({"POST": post_seconds, "scrape": scrapes.result()}, posted_count)
        check_metric(daemon, "predictions_waiting", posted_count)
        if with_spills and not any(daemon.data.glob("ids-*")):
            raise BenchmarkError(f"none of {posted_count:,} ids was spilled under {limit_bytes:,} bytes")
        return waits


def format_waits(runs: list[Waits], request_kind: str) -> str:
    longest, typical = (median(summarize(run.seconds[request_kind]) for run in runs) for summarize in (max, median))
    id_count = median(run.final_id_count for run in runs)
    return f"{format_duration(longest)}; median {format_duration(typical)}; up to {id_count:,.0f} ids"


def measure_pauses(bench: Bench, with_spills: bool) -> Iterator[Row]:
    small_count, large_count = bench.scale_count(SMALL_ID_COUNT), bench.scale_count(LARGE_ID_COUNT)
    small_runs, large_runs = run_interleaved(
        bench.runs, *(partial(measure_waits, bench, id_count, with_spills) for id_count in (small_count, large_count))
    )
    for request_kind in ("POST", "scrape"):
        ratio = compute_median_ratio(
            *([max(run.seconds[request_kind]) for run in runs] for runs in (large_runs, small_runs))
        )
        yield Row(
            f"The longest {request_kind} at {large_count:,} ids, during snapshots{' and spills' * with_spills}",
            f"2 times that at {small_count:,}",
            f"**{ratio:.2f} times** ({format_waits(large_runs, request_kind)})",
            ratio <= 2,
            f"at {small_count:,}: {format_waits(small_runs, request_kind)}",
        )


JOBS: dict[str, Job] = {
    "pause-snapshots": partial(measure_pauses, with_spills=False),
    "pause-spills": partial(measure_pauses, with_spills=True),
}

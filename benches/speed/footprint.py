"""The rows for a daemon's footprint: memory per waiting id, restart time, and idle usage."""

import time
from collections.abc import Iterator
from statistics import median

from .bench import Bench, Job
from .daemon import Daemon, read_batches, run_daemon
from .logs import Log
from .shape import Shape
from .table import Row, format_duration
from .timing import BenchmarkError

WAITING_IDS = 10_000_000
IDLE_SECONDS = 30


def get_waiting_log(bench: Bench) -> Log:
    return bench.get_log(Shape(bench.scale_count(WAITING_IDS), with_outcomes=False))


def check_waiting_count(daemon: Daemon, log: Log) -> None:
    waiting = daemon.sum_metric("predictions_waiting")
    if waiting != log.shape.predictions:
        raise BenchmarkError(f"{waiting:.0f} predictions wait, not {log.shape.predictions}")


def measure_bytes_per_id(bench: Bench, log: Log) -> tuple[float, float]:
    """Returns the final and the peak value. The peak is over the second half, which includes any table doubling."""
    with run_daemon(bench, log.shape.build_config()) as daemon:
        initial_bytes, events, peak_bytes_per_id = daemon.read_resident_bytes(), 0, 0.0
        for batch in read_batches(log.files):
            events += daemon.post_batch(batch)
            if events >= log.events / 2:
                ids = log.shape.predictions * events / log.events
                peak_bytes_per_id = max(
                    peak_bytes_per_id, (daemon.read_resident_bytes(peak=True) - initial_bytes) / ids
                )
        final_bytes_per_id = (daemon.read_resident_bytes() - initial_bytes) / log.shape.predictions
        check_waiting_count(daemon, log)
        return final_bytes_per_id, peak_bytes_per_id


def measure_waiting(bench: Bench) -> Iterator[Row]:
    log = get_waiting_log(bench)
    final_bytes_per_id, peak_bytes_per_id = map(
        median, zip(*(measure_bytes_per_id(bench, log) for _ in range(bench.runs)), strict=True)
    )
    yield Row(
        f"A prediction that waits, among {log.shape.predictions:,}",
        "48 resident bytes, also at the peak",
        f"**{peak_bytes_per_id:.1f} bytes** at the worst peak ({final_bytes_per_id:.1f} at the end)",
        peak_bytes_per_id <= 48,
    )


def measure_restart(bench: Bench) -> Iterator[Row]:
    log = get_waiting_log(bench)
    # By whether the stop was clean: the seconds until it is ready, and to read its files.
    times: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for _ in range(bench.runs):
        # A start may write a checkpoint, so each kill needs a newly filled daemon.
        with run_daemon(bench, log.shape.build_config()) as daemon:
            daemon.post_batches(read_batches(log.files))
            for gracefully, timings in times.items():
                daemon.stop(gracefully)
                read_seconds = bench.measure_read_seconds([file for file in daemon.data.rglob("*") if file.is_file()])
                timings.append((daemon.start(), read_seconds))
                check_waiting_count(daemon, log)
    for gracefully, timings in times.items():
        ready, read_seconds = map(median, zip(*timings, strict=True))
        yield Row(
            f"Restart with {log.shape.predictions:,} waiting ids, after {'SIGTERM' if gracefully else 'SIGKILL'}",
            "twice the time to read its files, or 2 s",
            f"**{format_duration(ready)}**",
            ready <= max(2 * read_seconds, 2),
            read_seconds=read_seconds,
        )


def measure_idle(bench: Bench) -> Iterator[Row]:
    seconds = max(2, IDLE_SECONDS * bench.scale)
    with run_daemon(bench, bench.default_shape.build_config()) as daemon:
        daemon.send_request("/metrics")
        before = daemon.read_cpu_seconds()
        time.sleep(seconds)
        cpu_share, resident = (daemon.read_cpu_seconds() - before) / seconds, daemon.read_resident_bytes() / 2**20
    yield Row(
        f"An idle daemon, over {seconds:.0f} s",
        "under 25 MiB and 0.5% of a core",
        f"**{resident:.1f} MiB and {cpu_share:.2%}**",
        resident < 25 and cpu_share < 0.005,
    )


JOBS: dict[str, Job] = {"waiting": measure_waiting, "restart": measure_restart, "idle": measure_idle}

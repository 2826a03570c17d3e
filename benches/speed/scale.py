"""The rows for ids that are spilled to disk, and for a cluster. `docs/sizing.md` has their figures."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain, count
from statistics import median

from .bench import Bench, Job
from .daemon import Daemon, run_daemon
from .table import Row, format_mebibytes
from .timing import BenchmarkError, Command, compute_median_ratio, run_interleaved

BATCH_IDS = 10_000
PARTITIONS = 12
# By replica count: the target for the busiest replica's CPU, as a share of a single daemon's.
MAX_CPU_SHARES = {1: None, 2: None, 4: 0.4}
MODEL = "[model.m]\nsegments = ['country']\n"
PREDICTIONS = "".join(f'{{"id":"@-{n}","score":0.{n % 997:03},"country":"c{n % 10}"}}\n' for n in range(BATCH_IDS))
OUTCOMES = "".join(f'{{"id":"@-{n}","outcome":{int(n % 50 == 0)}}}\n' for n in range(BATCH_IDS))
Traffic = Callable[[range], Iterator[bytes]]


def render_batches(template: str, batches: range) -> Iterator[bytes]:
    lines = template.encode()
    return (lines.replace(b"@", str(batch).encode()) for batch in batches)


def generate_untimed_batches(batches: range) -> Iterator[bytes]:
    return chain(render_batches(PREDICTIONS, batches), render_batches(OUTCOMES, batches))


def generate_timestamped_batches(batches: range) -> Iterator[bytes]:
    """No two predictions share a millisecond, so each time travels to every replica."""
    start = int(time.time() * 1000) - len(batches) * BATCH_IDS
    for template in (PREDICTIONS, OUTCOMES):
        timestamps = count(start)
        for batch in render_batches(template, batches):
            yield b"".join(b'{"time":%d,%s\n' % (next(timestamps), line[1:]) for line in batch.splitlines())


def compute_batch_range(bench: Bench, ids: int) -> range:
    return range(max(1, bench.scale_count(ids) // BATCH_IDS))


def measure_ingest_rate(daemon: Daemon, template: str, batches: range) -> float:
    started = time.perf_counter()
    daemon.post_batches(render_batches(template, batches))
    return len(batches) * BATCH_IDS / (time.perf_counter() - started)


def check_metric(daemon: Daemon, metric: str, expected: int) -> None:
    if (actual := daemon.sum_metric(metric)) != expected:
        raise BenchmarkError(f"{metric} is {actual:.0f}, not {expected}")


def measure_spilled_join(bench: Bench) -> Iterator[Row]:
    batches = compute_batch_range(bench, 3_000_000)
    with run_daemon(bench, f"memory_limit = '64MiB'\n{MODEL}") as daemon:
        measure_ingest_rate(daemon, PREDICTIONS, batches)
        on_disk, join_rate = daemon.sum_metric("cases_on_disk"), measure_ingest_rate(daemon, OUTCOMES, batches)
        check_metric(daemon, "pairs_joined", len(batches) * BATCH_IDS)
        peak = daemon.read_resident_bytes(peak=True)
    yield Row(
        f"{len(batches) * BATCH_IDS:,} waiting ids under 64 MiB, then all their outcomes",
        "all join, at a peak under 160 MiB",
        f"**{format_mebibytes(peak)}** ({on_disk:,.0f} were on disk; {join_rate:,.0f} outcomes/s)",
        peak < 160 << 20,
    )


def measure_spilling_ingest(bench: Bench) -> Iterator[Row]:
    batches = compute_batch_range(bench, 100_000_000)
    with run_daemon(bench, f"memory_limit = '16GiB'\n{MODEL}") as daemon:
        in_memory_rate = measure_ingest_rate(daemon, PREDICTIONS, batches[::5])
    with run_daemon(bench, f"memory_limit = '512MiB'\n{MODEL}") as daemon:
        spilling_rate, peak = measure_ingest_rate(daemon, PREDICTIONS, batches), daemon.read_resident_bytes(peak=True)
        check_metric(daemon, "predictions_waiting", len(batches) * BATCH_IDS)
        spill_bytes = sum(file.stat().st_size for file in daemon.data.glob("ids-*"))
        per_id = spill_bytes / max(1, daemon.sum_metric("cases_on_disk"))
        daemon.stop(gracefully=False)
        restart = daemon.start()
    yield Row(
        f"{len(batches) * BATCH_IDS:,} waiting ids under 512 MiB",
        "a third of the rate in memory",
        f"**{spilling_rate / in_memory_rate:.0%}** ({spilling_rate:,.0f} events/s, "
        f"at a peak of {format_mebibytes(peak)}; "
        f"{per_id:.1f} bytes of disk an id; {restart:.1f} s to restart after SIGKILL)",
        spilling_rate >= in_memory_rate / 3,
        f"a fifth as many ids in memory: {in_memory_rate:,.0f} events/s",
    )


def wait_until_idle(daemons: list[Daemon]) -> None:
    """Idleness is detected from CPU time, since a scrape would add to it."""
    before, now = -1.0, 0.0
    while now - before > 0.01:
        time.sleep(0.1)
        before, now = now, sum(daemon.read_cpu_seconds() for daemon in daemons)


def measure_busiest_daemon(daemons: list[Daemon], traffic: Traffic, batches: range) -> tuple[float, float]:
    """The most CPU seconds for each event, and the most bytes of state, of any one daemon."""
    before = [daemon.read_cpu_seconds() for daemon in daemons]
    for number, batch in enumerate(traffic(batches), 1):
        daemons[number % len(daemons)].post_batch(batch)
        # The mock keeps only 5 MiB of the changes, so aggregation must not fall far behind.
        if number % 8 == 0:
            wait_until_idle(daemons)
    # A join publishes its last changes with the next tick.
    time.sleep(1.5)
    wait_until_idle(daemons)
    seconds = max(daemon.read_cpu_seconds() - start for daemon, start in zip(daemons, before, strict=True))
    pairs = len(batches) * BATCH_IDS
    daemons[0].wait_until(
        lambda: sum(daemon.sum_metric("pairs_joined") for daemon in daemons) == pairs, poll_interval=0.2
    )
    return seconds / (2 * pairs), max(daemon.sum_metric("state_bytes") for daemon in daemons)


def accepts_events(daemon: Daemon) -> bool:
    """A replica answers 503 until every partition has had a tick. The probe is a valid record that makes no event."""
    try:
        return daemon.post_batch(b'{"id": "probe", "outcome": null}') == 1
    except BenchmarkError:
        return False


def measure_replicas(bench: Bench, replicas: int, traffic: Traffic, batches: range) -> tuple[float, float]:
    topics = (f"c-events={PARTITIONS}", "c-changes=1", "c-state=1")
    command: Command = [bench.baseline_binary, "broker", *(f"--empty={topic}" for topic in topics)]
    with ExitStack() as stack:
        broker = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        address = broker.stdout.readline().decode().strip() if broker.stdout else ""
        config = f"{MODEL}[cluster]\nname = 'c'\npartitions = {PARTITIONS}\n[kafka]\nbrokers = '{address}'\n"
        config += "properties = { 'session.timeout.ms' = 6000 }"
        # Each replica waits 15 s for topic settings that the mock does not report, so they start concurrently.
        with ThreadPoolExecutor(replicas) as threads:
            starts = [threads.submit(stack.enter_context, run_daemon(bench, config)) for _ in range(replicas)]
        daemons = [start.result() for start in starts]

        def is_balanced() -> bool:
            statuses = {
                (daemon.sum_metric("cluster_partitions_owned"), daemon.sum_metric("cluster_complete"))
                for daemon in daemons
            }
            return statuses == {(PARTITIONS / replicas, 1)}

        daemons[0].wait_until(lambda: is_balanced() and all(map(accepts_events, daemons)), poll_interval=0.5)
        return measure_busiest_daemon(daemons, traffic, batches)


def measure_cluster(description: str, traffic: Traffic, bench: Bench) -> Iterator[Row]:
    batches = compute_batch_range(bench, 1_000_000)

    def measure_single_daemon() -> tuple[float, float]:
        with run_daemon(bench, MODEL) as daemon:
            return measure_busiest_daemon([daemon], traffic, batches)

    single_runs, *cluster_runs = run_interleaved(
        bench.runs,
        measure_single_daemon,
        *(partial(measure_replicas, bench, replicas, traffic, batches) for replicas in MAX_CPU_SHARES),
    )
    single_seconds = [seconds for seconds, _ in single_runs]
    for (replicas, max_share), runs in zip(MAX_CPU_SHARES.items(), cluster_runs, strict=True):
        seconds, state_bytes = zip(*runs, strict=True)
        share = compute_median_ratio(seconds, single_seconds)
        yield Row(
            f"The busiest of {replicas}, with {len(batches) * BATCH_IDS:,} pairs over HTTP, {description}",
            "none" if max_share is None else f"{max_share:.0%} of a single daemon's CPU",
            f"**{share:.0%}** ({median(seconds) * 1e9:,.0f} ns an event, {format_mebibytes(median(state_bytes))})",
            None if max_share is None else share <= max_share,
            f"a single daemon: {median(single_seconds) * 1e9:,.0f} ns",
        )


JOBS: dict[str, Job] = {
    "scale-join": measure_spilled_join,
    "scale-ingest": measure_spilling_ingest,
    "scale-cluster": partial(measure_cluster, "dated on arrival", generate_untimed_batches),
    "scale-cluster-dated": partial(measure_cluster, "each with its own time", generate_timestamped_batches),
}

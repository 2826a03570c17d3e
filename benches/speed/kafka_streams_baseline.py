"""Builds and runs the same job in Kafka Streams, whose source is in `benches/kafka_streams`."""

import json
import os
import tempfile
from pathlib import Path

from . import broker
from .bench import REPOSITORY, Bench, build_matrix
from .logs import Log
from .timing import Command, Throughput, run_command

BUILD_DIRECTORY = REPOSITORY / "target/kafka_streams"
# The state is off the heap, which holds each stream thread's buffers. A larger heap would inflate the peak.
HEAP_MEBIBYTES = 128 * max(2, len(os.sched_getaffinity(0)))
JAVA_OPTIONS = [
    f"-Xms{HEAP_MEBIBYTES}m",
    f"-Xmx{HEAP_MEBIBYTES}m",
    # It has the highest throughput.
    "-XX:+UseParallelGC",
    "-XX:+UseCompactObjectHeaders",
    "--enable-native-access=ALL-UNNAMED",
]


def build_classpath() -> str:
    """Compiles the job, and returns its class path."""
    project = REPOSITORY / "benches/kafka_streams/pom.xml"
    run_command(["mvn", "--batch-mode", "--quiet", "--file", project, "compile", "dependency:build-classpath"])
    return f"{BUILD_DIRECTORY / 'classes'}:{(BUILD_DIRECTORY / 'classpath').read_text()}"


def consume_topics(classpath: str, bench: Bench, address: str, topics: list[str], log: Log) -> Throughput:
    """Starts from empty stores. The rate excludes the JVM's start-up, the rebalance and the last commit."""
    with (
        tempfile.TemporaryDirectory(prefix="streams-", dir=bench.directory) as directory,
        tempfile.TemporaryFile("w+") as output,
    ):
        application_id = f"{Path(directory).name}-job"
        properties = {
            "streams.bootstrap.servers": address,
            "streams.application.id": application_id,
            "streams.state.dir": directory,
            "java.io.tmpdir": directory,
            "org.slf4j.simpleLogger.defaultLogLevel": "error",
        }
        command: Command = [
            *("java", *JAVA_OPTIONS, *(f"-D{name}={value}" for name, value in properties.items())),
            *("--class-path", classpath, "recallmon.streams.Main", str(log.events), *topics),
        ]
        usage = run_command(command, output)
        output.seek(0)
        result = json.load(output)
    # The broker would otherwise compact the changelogs during the next run.
    broker.delete_topics(address, prefix=application_id)
    bench.check_matrix(log, build_matrix(result["matrix"]))
    return Throughput(result["events_per_second"], usage.peak_bytes)

"""The same job in DuckDB: drop duplicates, take each id's last outcome, join, and count by segment and window."""

import os
import sys
from pathlib import Path

from .shape import WINDOW_MINUTES, Shape
from .timing import Command

PROGRAM = """
import json, sys, duckdb
connection = duckdb.connect(config={"temp_directory": sys.argv[2], "threads": sys.argv[3]})
connection.execute("set enable_progress_bar = false")
print(json.dumps(connection.execute(sys.argv[1]).fetchall()))
"""
# The column's type, and how it becomes a timestamp.
TIMES = {
    "seconds": ("double", "epoch_ms((time * 1000)::bigint)"),
    "milliseconds": ("bigint", "epoch_ms(time)"),
}


def build_command(sql: str, directory: Path) -> Command:
    """Prints the rows of the last statement as JSON."""
    return [sys.executable, "-c", PROGRAM, sql, directory / "spill", str(len(os.sched_getaffinity(0)))]


def quote_path(file: Path) -> str:
    return "'" + str(file).replace("'", "''") + "'"


def build_eval_command(shape: Shape, predictions: Path, outcomes: Path) -> Command:
    """Prints rows of model, actual class, predicted class and count."""
    prediction_field = shape.prediction_field
    prediction_type, predicted = (
        ("double", "(score >= 0.5)::int") if prediction_field == "score" else ("tinyint", prediction_field)
    )
    # With one model, a user would not read that column.
    key, model = ("id", "'fraud0'") if shape.models == 1 else ("model, id", "model")
    windows = ", ".join(
        f"count(*) filter (o.time > (select max(time) from o) - interval {minutes} minute)"
        for minutes in WINDOW_MINUTES.values()
    )
    prediction_types = {prediction_field: prediction_type, "country": "varchar"}
    sql = f"""
        create table counts as
        with p as (
            select {key}, arg_min({prediction_field}, time) as {prediction_field}, arg_min(country, time) as country
            from ({build_scan_sql(shape, predictions, prediction_types)}) group by {key}
        ), o as materialized (
            select {key}, arg_max(outcome, time) as outcome, max(time) as time
            from ({build_scan_sql(shape, outcomes, {"outcome": "tinyint"})}) group by {key}
        )
        select {model} as model, country, outcome, {predicted} as predicted, count(*) as pairs, {windows}
        from p join o using ({key}) group by all;
        select model, outcome, predicted, sum(pairs) from counts group by all"""
    return build_command(sql, predictions.parent)


def build_scan_sql(shape: Shape, file: Path, extra_types: dict[str, str]) -> str:
    """Reads only the fields that are needed, with their types declared."""
    time_type, time = TIMES.get(shape.times, ("timestamp", "time"))
    types = {"id": "bigint" if shape.ids == "integer" else "varchar", "time": time_type, **extra_types}
    if shape.models > 1:
        types["model"] = "varchar"
    columns = ", ".join(f"{time if name == 'time' else shape.get_field_path(name)} as {name}" for name in types)
    declared = ", ".join(
        f"{key}: '{kind}'" for key, kind in nest_types({shape.get_field_path(n): t for n, t in types.items()})
    )
    source = {
        "jsonl": f"read_ndjson({quote_path(file)}, columns = {{{declared}}})",
        "csv": f"read_csv({quote_path(file)}, header = true, types = {{{declared}}})",
        "parquet": f"read_parquet({quote_path(file)})",
    }[shape.file_format]
    return f"select {columns} from {source}"


def nest_types(types: dict[str, str]) -> list[tuple[str, str]]:
    """Turns dotted paths into structs."""
    members = []
    for key in dict.fromkeys(path.partition(".")[0] for path in types):
        inner = {path.partition(".")[2]: kind for path, kind in types.items() if path.startswith(f"{key}.")}
        members.append(
            (key, types.get(key) or f"struct({', '.join(' '.join(member) for member in nest_types(inner))})")
        )
    return members

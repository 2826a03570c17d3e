"""Writes a log of predictions and one of outcomes, through DuckDB.

2% of two-class cases are positive, and 90% get an outcome, after 20 minutes on average. 1% of the lines come twice,
and 0.5% of the outcomes are corrected. Only the times differ between two logs of one shape: they end before now,
so that a daemon accepts them.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from . import duckdb_baseline
from .shape import Shape
from .timing import read_output

HOUR_MS = 3_600_000
IDS = {
    "uuid": "md5(i::varchar)::uuid::varchar",
    "integer": "1000000000 + i",
    "short": "'tx-' || i",
    "long": "'payments/eu-west/' || sha256(i::varchar)",
}
TIMES = {
    "utc": "strftime(epoch_ms(ms), '%Y-%m-%dT%H:%M:%S.%gZ')",
    "offset": f"strftime(epoch_ms(ms + {9 * HOUR_MS}), '%Y-%m-%dT%H:%M:%S.%f+09:00')",
    "zoneless": "strftime(epoch_ms(ms), '%Y-%m-%d %H:%M:%S.%g')",
    "seconds": "(ms / 1000)::decimal(18, 3)",
    "milliseconds": "ms",
}


@dataclass(frozen=True)
class Log:
    shape: Shape
    config: Path
    # The predictions, then the outcomes if there are any.
    files: list[Path]
    events: int

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def write_log(shape: Shape, directory: Path) -> Log:
    config = directory / "config.toml"
    config.write_text(shape.build_config())
    fields_by_table = {"predictions": build_prediction_fields(shape)}
    if shape.with_outcomes:
        fields_by_table["outcomes"] = {"outcome": "label"}
    files = {table: directory / f"{table}.{shape.file_format}" for table in fields_by_table}
    statements = [
        build_tables_sql(shape),
        *(build_copy_sql(shape, table, fields, files[table]) for table, fields in fields_by_table.items()),
    ]
    statements.append("select " + " + ".join(f"(select count(*) from {table})" for table in fields_by_table))
    [[events]] = read_output(duckdb_baseline.build_command(";".join(statements), directory), json.load)
    return Log(shape, config, list(files.values()), events)


def build_tables_sql(shape: Shape) -> str:
    start = int(time.time() * 1000) - 24 * HOUR_MS
    label_sql = "(draw(i, 0) < 0.02)::int" if shape.classes == 2 else f"pick(i, 0, {shape.classes})"
    return f"""
        create macro draw(i, purpose) as hash(i * 256 + purpose + 1) / pow(2, 64);
        create macro pick(i, purpose, choices) as floor(draw(i, purpose) * choices)::int;
        create macro deliveries(i, purpose) as range(1 + (draw(i, purpose) < 0.01)::int);
        create table cases as
            select i, {start} + {20 * HOUR_MS} * i // {shape.predictions} as ms, {label_sql} as label
            from range({shape.predictions}) as numbers(i);
        create table predictions as select *, unnest(deliveries(i, 1)) as delivery from cases;
        create view answered as
            select i, ms + least(-ln(1 - draw(i, 2)) * {HOUR_MS // 3}, {3 * HOUR_MS})::bigint as ms, label,
                draw(i, 3) < 0.005 as corrected
            from cases where draw(i, 4) < 0.9;
        create table outcomes as
            select i, ms + corrected::int * (60000 + pick(i, 5, 540000)) as ms, label,
                unnest(deliveries(i, 6)) as delivery
            from answered
            union all select i, ms, (label + 1) % {shape.classes}, 2 from answered where corrected
            order by ms"""


def build_prediction_fields(shape: Shape) -> dict[str, str]:
    prediction_sql = f"if(draw(i, 7) < 0.9, label, pick(i, 8, {shape.classes}))"
    if shape.classes == 2:
        prediction_sql = "if(label = 1, pow(1 - sqrt(draw(i, 7)), 0.25), 1 - pow(draw(i, 7), 1 / 7))::decimal(7, 6)"
    unused = {f"f{n}": f"(draw(i, {32 + n}) * 200 - 100)::decimal(6, 3)" for n in range(shape.unused_fields)}
    return {shape.prediction_field: prediction_sql, "country": f"'C' || pick(i, 9, {shape.segment_values})", **unused}


def build_copy_sql(shape: Shape, table: str, extra_fields: dict[str, str], file: Path) -> str:
    fields = {"id": IDS[shape.ids], "model": f"'fraud' || pick(i, 10, {shape.models})", "time": TIMES[shape.times]}
    fields |= extra_fields
    options = f"format {shape.file_format}"
    if shape.file_format == "parquet":
        fields |= {name: f"{value}::double" for name, value in fields.items() if "::decimal" in value}
        fields["time"] = "epoch_ms(ms)"
    columns = ", ".join(f"{value} as {name}" for name, value in fields.items())
    if shape.file_format == "jsonl":
        columns, options = build_json_line_sql(shape, fields), "format csv, header false, quote '', escape ''"
    order = "order by hash(hash(i) // 4 + ms + delivery)" if shape.shuffled else ""
    return f"copy (select {columns} from {table} {order}) to {duckdb_baseline.quote_path(file)} ({options})"


def build_json_line_sql(shape: Shape, fields: dict[str, str]) -> str:
    string_fields = {"model", "country"}
    string_fields |= {"id"} if shape.ids != "integer" else set()
    string_fields |= {"time"} if shape.times not in ("seconds", "milliseconds") else set()
    values = {
        shape.get_field_path(name): f"""'"', {value}, '"'""" if name in string_fields else value
        for name, value in fields.items()
    }
    paths = list(values)
    orders = {
        "usual": [paths],
        "reversed": [paths[::-1]],
        "mixed": [paths[first:] + paths[:first] for first in range(4)],
    }[shape.keys]
    lines = (build_json_object_sql({path: values[path] for path in order}, " " * shape.spaces) for order in orders)
    choices = " ".join(f"when {index} then concat({line})" for index, line in enumerate(lines))
    return f"case pick(i, 11, {len(orders)}) {choices} end"


def build_json_object_sql(values: dict[str, str], space: str) -> str:
    """The arguments of `concat` that build a JSON object with these dotted paths."""
    members = []
    for key in dict.fromkeys(path.partition(".")[0] for path in values):
        inner = {path.partition(".")[2]: value for path, value in values.items() if path.startswith(f"{key}.")}
        members.append(f"""'"{key}":{space}', {build_json_object_sql(inner, space) if inner else values[key]}""")
    return "'{', " + f", ',{space}', ".join(members) + ", '}'"

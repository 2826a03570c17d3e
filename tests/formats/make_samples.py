"""Write `samples/` with real client libraries.

pip install -r tests/formats/requirements.txt
python tests/formats/make_samples.py
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import schema_registry as registry
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SAMPLES_DIRECTORY = Path(__file__).parent / "samples"
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


def build_table() -> pd.DataFrame:
    """Return TP 3, FN 2, FP 1 and TN 4 at a threshold of 0.7, and two rows without an outcome."""
    scores = [0.9, 0.7, 0.875, 0.2, 0.125, 0.75, 0.0, 0.3, 1e-05, 0.69, 0.8, 0.1]
    return pd.DataFrame(
        {
            "id": range(1001, 1013),
            "time": pd.date_range("2024-03-01 12:00:00.25", periods=12, freq="7min"),
            "score": scores,
            "outcome": [1, 1, 1, 1, 1, 0, 0, 0, 0, 0, None, None],
            "country": ["KR", "Côte d'Ivoire", "DE"] * 4,
            "note": ['said "no", twice', "two\nlines", "a;b\tc", None] * 3,
            "weight": [70.5] * 12,
            "value": [19.99] * 12,
        }
    )


def write_text_tables(output_directory: Path) -> None:
    frame = build_table()
    frame.to_csv(output_directory / "pandas.csv")
    frame.to_csv(output_directory / "pandas.csv.gz", compression={"method": "gzip", "mtime": 0})
    frame.to_csv(output_directory / "pandas.tsv", sep="\t", index=False)
    frame.to_csv(output_directory / "utf16.txt", sep="\t", index=False, encoding="utf-16")
    frame.rename(columns=str.upper).to_csv(
        output_directory / "european.csv",
        sep=";",
        decimal=",",
        index=False,
        encoding="utf-8-sig",
        lineterminator="\r\n",
    )
    frame.to_json(output_directory / "array.json", orient="records", date_format="iso")
    frame.to_json(output_directory / "indented.json", orient="records", date_format="iso", indent=2)
    frame.to_json(output_directory / "lines.jsonl", orient="records", date_format="iso", lines=True)
    with pa.CompressedOutputStream(str(output_directory / "lines.jsonl.zst"), "zstd") as stream:
        stream.write((output_directory / "lines.jsonl").read_bytes())
    vectors = frame.assign(score=pd.Series([[1 - s, s] for s in frame["score"]]))
    vectors.to_csv(output_directory / "lists.csv", index=False)


def write_parquet_tables(output_directory: Path) -> None:
    frame = build_table()
    frame.to_parquet(output_directory / "pandas.parquet")
    frame.to_parquet(
        output_directory / "partitioned",
        partition_cols=["country"],
        basename_template="part-{i}.parquet",
    )
    narrow = frame.astype({"score": "float32", "id": "float64", "outcome": "boolean"})
    narrow["time"] = frame["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Seoul")
    narrow.astype({"country": "category"}).to_parquet(
        output_directory / "narrow.parquet", compression="zstd", row_group_size=5
    )
    arrow = pa.Table.from_pandas(frame).replace_schema_metadata(None)
    scores = [float(score) for score in frame["score"]]

    def write_variant(name: str, columns: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        base_columns = {column: arrow[column] for column in arrow.column_names}
        pq.write_table(pa.table({**base_columns, **columns}), output_directory / name, **options)

    decimals = pa.array([Decimal(str(score)) for score in scores], pa.decimal128(12, 6))
    write_variant("spark.parquet", {"score": decimals}, {"use_deprecated_int96_timestamps": True})
    write_variant("lists.parquet", {"score": [[1 - s, s] for s in scores]}, {"compression": "gzip"})
    maps = [[("1", score), ("0", 1 - score)] for score in scores]
    write_variant(
        "maps.parquet",
        {"score": pa.array(maps, pa.map_(pa.string(), pa.float64()))},
        {"compression": "brotli", "data_page_version": "2.0"},
    )
    structs = [{"0": 1 - score, "1": score} for score in scores]
    write_variant("structs.parquet", {"score": structs}, {"compression": "lz4"})


def write_json_orients(output_directory: Path) -> None:
    """Write `build_table()` in each layout that holds a whole table in one object."""
    output_directory.mkdir(exist_ok=True)
    frame = build_table()[["id", "time", "score", "outcome", "note"]]
    for orient in ("columns", "index", "split", "table"):
        frame.to_json(output_directory / f"{orient}.json", orient=orient, date_format="iso")
    column_arrays = frame.astype({"time": str}).to_dict(orient="list")
    (output_directory / "list.json").write_text(json.dumps(column_arrays, indent=1))


def write_logical_types(output_path: Path) -> None:
    """Write 4 rows of float16, decimal256, UUID, timestamp and Spark ML vector values, flat and nested."""
    scores = [0.9, 1.0, 0.25, 0.0]
    wide_ids = pa.array([Decimal(-(10**60) - index) for index in range(4)], pa.decimal256(70, 0))
    local_noon = NOON.replace(tzinfo=None)
    members: dict[str, Any] = {
        "key": pa.array([uuid.UUID(int=index).bytes for index in range(4)], pa.uuid()),
        "wide_id": wide_ids,
        "local_ms": pa.array([local_noon] * 4, pa.timestamp("ms")),
        "local_ns": pa.array([local_noon] * 4, pa.timestamp("ns")),
        "utc_us": pa.array([NOON] * 4, pa.timestamp("us", "UTC")),
    }
    items = pa.StructArray.from_arrays(list(members.values()), list(members))
    # The fields of `VectorUDT.sqlType`. Type 0 is sparse, and type 1 is dense.
    vector_fields: dict[str, Any] = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    vectors = [
        {"type": 1, "values": [0.1, 0.9]},
        {"type": 0, "size": 2, "indices": [1], "values": [1.0]},
        {"type": 1, "values": [0.75, 0.25]},
        {"type": 0, "size": 2, "indices": [0], "values": [1.0]},
    ]
    columns: dict[str, Any] = {
        "outcome": [1, 1, 1, 0],
        "half": pa.array(scores).cast(pa.float16()),
        "halves": pa.array([[1 - score, score] for score in scores]).cast(pa.list_(pa.float16())),
        "wide_id": wide_ids,
        "items": pa.ListArray.from_arrays(pa.array(range(5), pa.int32()), items),
        "times": pa.array([[("start", [local_noon])]] * 4, pa.map_(pa.string(), pa.list_(pa.timestamp("us")))),
        "vector": pa.array(vectors, pa.struct(vector_fields)),
    }
    pq.write_table(pa.table(columns), output_path, store_schema=False)


def write_special_tables(output_directory: Path) -> None:
    write_json_orients(output_directory / "orients")
    write_logical_types(output_directory / "logical_types.parquet")
    nested: dict[str, Any] = {
        "key": pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
        "day": [NOON.date()] * 2,
        "output": [{"top": {"label": "b"}, "all": [0.2, 0.8]}, None],
        "fallback": ["a", "a"],
    }
    pq.write_table(pa.table(nested), output_directory / "nested.parquet")


def encode_message(
    name: str,
    body: bytes | None,
    headers: Mapping[str, str | bytes],
    key: bytes | None = None,
) -> dict[str, object]:
    def encode_base64(value: str | bytes | None) -> str | None:
        data = value.encode() if isinstance(value, str) else value
        return None if data is None else base64.b64encode(data).decode()

    encoded = {header: encode_base64(value) for header, value in headers.items()}
    return {"name": name, "key": encode_base64(key), "headers": encoded, "body": encode_base64(body)}


def build_cloud_events() -> list[dict[str, object]]:
    """Return CloudEvents that each predict class 1 and use their name as id."""
    tensor = {
        "name": "output-0",
        "shape": [1, 2],
        "datatype": "FP32",
        "data": [0.1, 0.9],
    }
    bodies: dict[str, dict[str, Any] | bytes] = {
        "label": {"predictions": [1]},
        "vector": {"predictions": [[0.1, 0.9]]},
        "tensor": {"model_name": "inner", "id": "not-this-one", "outputs": [tensor]},
        "bytes": b'{"predictions": [0.9]}',
    }
    modes: dict[str, Callable[[CloudEvent], Any]] = {
        "http binary": http.to_binary_event,
        "http structured": http.to_structured_event,
        "kafka binary": kafka.to_binary_event,
        "kafka structured": kafka.to_structured_event,
    }
    messages = []
    for mode, convert in modes.items():
        for kind, body in bodies.items():
            name = f"{mode} {kind}"
            attributes = {
                "id": name,
                "type": "org.kubeflow.serving.inference.response",
                "source": "http://localhost:9081/",
                "time": NOON,
                "inferenceservicename": "m",
                "component": "predictor",
            }
            encoded_event = convert(CloudEvent(attributes, body))
            payload = encoded_event.body if mode.startswith("http") else encoded_event.value
            messages.append(encode_message(name, payload, encoded_event.headers))
    return messages


AVRO_PLACE = {
    "type": "record",
    "name": "Place",
    "namespace": "shop",
    "fields": [{"name": "country", "type": "string"}],
}
AVRO_DECISION = {
    "type": "record",
    "name": "Decision",
    "namespace": "shop",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "score", "type": ["null", "float"]},
        {
            "name": "sample_weight",
            "type": {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": 6,
                "scale": 2,
            },
        },
        {"name": "drift", "type": "double"},
        {"name": "place", "type": "shop.Place"},
    ],
}
AVRO_KEY = {"type": "record", "name": "Key", "fields": [{"name": "tx", "type": "long"}]}
PROTOS = {
    "shop/place.proto": """syntax = "proto3";
package shop;
message Place { string country = 1; }
""",
    "decision.proto": """syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "shop/place.proto";
message Decision {
  int64 id = 1;
  google.protobuf.Timestamp time = 2;
  double score = 3;
  optional int32 outcome = 4;
  Place place = 5;
}
message Review {
  message Verdict { string id = 1; int32 y_true = 2; }
}
""",
}


def compile_proto_classes() -> Callable[[str], Any]:
    with tempfile.TemporaryDirectory() as name:
        output_directory = Path(name)
        for path, text in PROTOS.items():
            (output_directory / path).parent.mkdir(exist_ok=True)
            (output_directory / path).write_text(text)
        arguments = [
            "-I.",
            "--include_imports",
            "--descriptor_set_out=set",
            "decision.proto",
        ]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", *arguments]
        subprocess.run(protoc, cwd=output_directory, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString((output_directory / "set").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def build_registry_samples() -> dict[str, object]:
    """Return serialized records, and the registry's response for each schema path that they reference."""
    client = registry.SchemaRegistryClient.new_client({"url": "mock://"})
    messages: list[dict[str, object]] = []
    responses: dict[str, object] = {}

    def build_response(schema: registry.Schema, proto: str) -> dict[str, object]:
        references = []
        for reference in schema.references or []:
            subject, version = str(reference.subject), reference.version or 1
            path = f"/subjects/{subject.replace('/', '%2F')}/versions/{version}"
            referenced_schema = client.get_version(subject, version).schema
            responses[path] = build_response(referenced_schema, str(reference.name))
            references.append({"name": reference.name, "subject": subject, "version": version})
        # The client uploads a descriptor; a registry responds with the source text.
        text = PROTOS[proto] if schema.schema_type == "PROTOBUF" else schema.schema_str
        kind = {} if schema.schema_type == "AVRO" else {"schemaType": schema.schema_type}
        return {"schema": text, "references": references, **kind}

    def serialize(name: str, serializer: Callable[..., bytes], value: object, *, key: bool = False) -> bytes:
        headers: dict[str, Any] = {}
        field = MessageField.KEY if key else MessageField.VALUE
        data: bytes = serializer(value, SerializationContext(name, field, headers))
        stored = client.get_latest_version(f"{name}-{'key' if key else 'value'}")
        path = f"guids/{stored.guid}" if headers else f"ids/{stored.schema_id}"
        responses[f"/schemas/{path}"] = build_response(stored.schema, "decision.proto")
        messages.append(encode_message(name, None if key else data, headers, data if key else None))
        return data

    client.register_schema("place", registry.Schema(json.dumps(AVRO_PLACE), "AVRO"))
    references = [registry.SchemaReference("shop.Place", "place", 1)]
    schema = registry.Schema(json.dumps(AVRO_DECISION), "AVRO", references)
    decision = {
        "time": NOON,
        "score": 0.7,
        "sample_weight": Decimal("2.50"),
        "drift": float("nan"),
        "place": {"country": "KR"},
    }
    by_topic: dict[str, Any] = {"subject.name.strategy": registry.topic_subject_name_strategy}
    in_header = {
        **by_topic,
        "schema.id.serializer": registry.header_schema_id_serializer,
    }
    avro: Any = AvroSerializer
    serialize("avro", avro(client, schema, conf=by_topic), {"id": 1, **decision})
    serialize("avro-header", avro(client, schema, conf=in_header), {"id": 2, **decision})
    serialize(
        "avro-key",
        avro(client, json.dumps(AVRO_KEY), conf=by_topic),
        {"tx": 1},
        key=True,
    )

    protobuf: Any = ProtobufSerializer
    proto = compile_proto_classes()
    scored, verdict = proto("shop.Decision"), proto("shop.Review.Verdict")
    zero_score_message = scored(id=3, time={"seconds": int(NOON.timestamp())}, place={"country": "DE"})
    serialize("protobuf", protobuf(scored, client, by_topic), zero_score_message)
    serialize("protobuf-nested", protobuf(verdict, client, by_topic), verdict(id="3"))
    serialize(
        "protobuf-header",
        protobuf(verdict, client, in_header),
        verdict(id="2", y_true=1),
    )

    as_json: Any = JSONSerializer
    permissive_schema = json.dumps({"title": "Outcome", "type": "object"})
    serialize("json", as_json(permissive_schema, client, conf=by_topic), {"id": 1, "outcome": 0})
    return {"answers": responses, "messages": messages}


def main() -> None:
    shutil.rmtree(SAMPLES_DIRECTORY, ignore_errors=True)
    (SAMPLES_DIRECTORY / "table").mkdir(parents=True)
    write_text_tables(SAMPLES_DIRECTORY / "table")
    write_parquet_tables(SAMPLES_DIRECTORY / "table")
    write_special_tables(SAMPLES_DIRECTORY)
    documents = {
        "cloudevents.json": {"messages": build_cloud_events()},
        "registry.json": build_registry_samples(),
    }
    for name, document in documents.items():
        (SAMPLES_DIRECTORY / name).write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()

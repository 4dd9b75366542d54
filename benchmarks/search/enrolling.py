"""Enrolling vectors over HTTP against PostgreSQL's COPY, and four galleries at once against one.

python -m benchmarks.search.enrolling
"""

import json
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Any

import psycopg
import typer

from benchmarks import machine
from benchmarks.results import table
from benchmarks.scoring import clustered
from benchmarks.search.on_postgresql import Installation, installation
from benchmarks.speed.measuring import seconds
from reidloop.galleries import as_base64
from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import VECTOR_TYPE

BATCH, SMALL_BATCH, WRITERS = 5000, 100, 4
SOMETIMES = 5  # the slower cases run in one round of so many
START, POSTGRESQL_EPOCH = datetime(2026, 1, 1, tzinfo=UTC), datetime(2000, 1, 1, tzinfo=UTC)
COPIED_IDS = 10**12  # far from those that the service gives out
LABELS = "person_id, camera, track_id, captured_at"
PLAIN_TABLE = """CREATE TABLE plain (
    id bigserial PRIMARY KEY, person_id text, camera text, track_id text, captured_at timestamptz,
    vector bytea
)"""
SAME_TABLES, ONE_TABLE = (
    "`COPY` into the service's two tables",
    "`COPY` into one table with only a primary key",
)
Row = Sequence[bytes]


class Batch:
    """The same items in each form, made beforehand, so that no case pays for its client's encoding."""

    def __init__(self) -> None:
        vectors, labels = clustered(BATCH, seed=0)
        items = [
            {"person_id": one.person_id, "camera": one.camera, "track_id": str(number)}
            for number, one in enumerate(labels)
        ]
        self.labels = [[*(text.encode() for text in one.values()), _timestamp(START)] for one in items]
        self.vectors = [one.tobytes() for one in vectors.astype(VECTOR_TYPE)]
        self.plain = _binary([*own, vector] for own, vector in zip(self.labels, self.vectors, strict=True))

        def body(encode: Callable[[Any], object], count: int) -> bytes:
            given = [
                {**item, "captured_at": START.isoformat(), "vector": encode(vector)}
                for item, vector in zip(items[:count], vectors, strict=False)
            ]
            return json.dumps({"model_version": 1, "items": given}).encode()

        self.base64, self.small = body(as_base64, BATCH), body(as_base64, SMALL_BATCH)
        self.numbers = body(lambda vector: vector.tolist(), BATCH)

    def for_same_tables(self, gallery_id: str, first_id: int) -> dict[str, bytes]:
        ids = [struct.pack(">q", first_id + number) for number in range(BATCH)]
        shared, version = [gallery_id.encode(), _timestamp(datetime.now(UTC))], struct.pack(">i", 1)
        return {
            f"gallery_items (id, gallery_id, created_at, {LABELS})": _binary(
                [id, *shared, *own] for id, own in zip(ids, self.labels, strict=True)
            ),
            "gallery_vectors (item_id, version, vector)": _binary(
                [id, version, vector] for id, vector in zip(ids, self.vectors, strict=True)
            ),
        }


def _timestamp(moment: datetime) -> bytes:
    return struct.pack(">q", (moment - POSTGRESQL_EPOCH) // timedelta(microseconds=1))


def _binary(rows: Iterable[Row]) -> bytes:
    """COPY's binary format, which is its quickest."""
    tuples = (
        struct.pack(">h", len(row)) + b"".join(struct.pack(">i", len(one)) + one for one in row)
        for row in rows
    )
    return b"".join([b"PGCOPY\n\xff\r\n\0", bytes(8), *tuples, b"\xff\xff"])


def _copy(database: psycopg.Connection, contents: dict[str, bytes]) -> None:
    with database.transaction(), database.cursor() as cursor:
        for target, content in contents.items():
            with cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)".encode()) as copy:
                copy.write(content)


def _enrol(service: Installation, body: bytes, times: int, gallery: str) -> None:
    with service.poster("application/json") as post:
        for _ in range(times):
            post(f"/v1/galleries/{gallery}/vectors", body)


def against_copy(service: Installation, batch: Batch, rounds: int) -> None:
    """Each round takes every case in turn, since a machine's pace drifts and the tables grow."""
    for name in ("copied", "base64", "numbers"):
        service.admin.put_gallery(name)
    with service.services.context.db.read() as session:
        copied = find_gallery(session, "copied").id
    taken: dict[str, list[float]] = {}
    with psycopg.connect(service.database_url, autocommit=True) as database:
        database.execute(PLAIN_TABLE)
        for number in range(rounds):
            cases = {
                ONE_TABLE: partial(_copy, database, {f"plain ({LABELS}, vector)": batch.plain}),
                SAME_TABLES: partial(
                    _copy, database, batch.for_same_tables(copied, COPIED_IDS + number * BATCH)
                ),
                "HTTP, in base64": partial(_enrol, service, batch.base64, 1, "base64"),
            }
            if number % SOMETIMES == 0:
                cases["HTTP, as numbers"] = partial(_enrol, service, batch.numbers, 1, "numbers")
            for name, case in cases.items():
                taken.setdefault(name, []).append(seconds(case))
    if (held := service.admin.gallery("base64")["item_count"]) != rounds * BATCH:
        raise RuntimeError(f"The gallery holds {held} items.")
    rates = {name: BATCH * len(each) / sum(each) for name, each in taken.items()}
    rows = (
        [name, f"{BATCH * len(taken[name]):,}", f"{rate:,.0f}"]
        + [f"{rate / rates[baseline]:.0%}" for baseline in (SAME_TABLES, ONE_TABLE)]
        for name, rate in rates.items()
    )
    typer.echo(
        table(["Way", "Items", "Items a second", "Of `COPY`, two tables", "Of `COPY`, one table"], rows)
    )


def four_against_one(service: Installation, batch: Batch, rounds: int) -> None:
    names = [f"gallery-{number}" for number in range(WRITERS)]
    for name in names:
        service.admin.put_gallery(name)
    cases = {"One gallery": names[:1] * WRITERS, f"{WRITERS} galleries": names}
    rows = []
    for size, body, times in ((BATCH, batch.base64, 1), (SMALL_BATCH, batch.small, 10)):
        taken = dict.fromkeys(cases, 0.0)
        with ThreadPoolExecutor(WRITERS) as pool:
            for _ in range(rounds):
                for case, galleries in cases.items():
                    began = time.perf_counter()
                    list(pool.map(partial(_enrol, service, body, times), galleries))
                    taken[case] += time.perf_counter() - began
        one, four = (rounds * WRITERS * times * size / each for each in taken.values())
        rows.append([f"{size:,}", f"{one:,.0f}", f"{four:,.0f}", f"{four / one:.2f}x"])
    typer.echo(f"\n{WRITERS} clients, in items a second:\n")
    typer.echo(table(["Items in a request", *cases, "Ratio"], rows))


def main(items: Annotated[int, typer.Option(min=BATCH)] = 1_000_000) -> None:
    batch, rounds = Batch(), items // BATCH
    with installation() as service:
        service.admin.embed(GeneratedSite(0).photo(0))  # so that it has finished loading the network
        typer.echo(f"{machine.processor()}; {BATCH:,} items in each request and each COPY.\n")
        against_copy(service, batch, rounds)
        four_against_one(service, batch, max(2, rounds // 40))


if __name__ == "__main__":
    typer.run(main)

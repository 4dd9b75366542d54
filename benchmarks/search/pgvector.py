"""Search by vector over HTTP, against pgvector's quickest plan of at least the same recall.

python -m benchmarks.search.pgvector ARCHIVES --cache DIR
"""

import json
import struct
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import faiss
import numpy as np
import psycopg
import typer

from benchmarks import machine
from benchmarks.embeddings import embedded
from benchmarks.results import table
from benchmarks.search.crowd import CAMERAS, Crowd
from benchmarks.search.index import K, fill
from benchmarks.search.on_postgresql import Installation, installation
from benchmarks.search.vector_service import GALLERY
from benchmarks.speed.measuring import seconds
from reidloop.connection import given
from reidloop.galleries import as_base64
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.search import Ids, Vectors

SITES = ("market", "cuhk03", "cuhk01", "ward")
BEAMS = (10, 20, 40, 60, 100, 150, 250, 400, 600, 1000)  # HNSW's limit; for IVFFlat, the lists that it probes
ITEMS_A_LIST = 1000  # as pgvector advises up to a million
PROBES = 20  # queries that show a plan to be too slow to try in full
Search = Callable[[int], list[int]]  # from a query's number to item ids


class Kind(StrEnum):
    HNSW = "hnsw"
    IVFFLAT = "ivfflat"

    @property
    def beam(self) -> str:
        return "hnsw.ef_search" if self is Kind.HNSW else "ivfflat.probes"


class Score(NamedTuple):
    milliseconds: float
    recall: float


def score(search: Search, truth: Sequence[set[int]]) -> Score:
    taken, found = [], 0
    for number, best in enumerate(truth):
        began = time.perf_counter()
        ids = search(number)
        taken.append(time.perf_counter() - began)
        found += len(best.intersection(ids))
    return Score(1000 * median(taken), found / sum(map(len, truth)))


def true_best(
    vectors: Vectors, cameras: Ids, queries: Vectors, wanted: Sequence[int | None]
) -> list[set[int]]:
    """Row n is item n + 1."""
    if wanted[0] is None:
        return [
            set(rows.tolist()) for rows in faiss.knn(queries, vectors, K, faiss.METRIC_INNER_PRODUCT)[1] + 1
        ]
    admitted = (np.flatnonzero(cameras == camera) for camera in wanted)
    return [
        set((rows[np.argsort(-vectors[rows] @ query)[:K]] + 1).tolist())
        for rows, query in zip(admitted, queries, strict=True)
    ]


class Pgvector:
    """Asked directly in SQL, with no key check, no audit entry and no HTTP."""

    def __init__(self, database: psycopg.Connection, vectors: Vectors, cameras: Ids, kind: Kind) -> None:
        self.database, self.kind, size = database, kind, vectors.shape[1]
        database.execute("CREATE EXTENSION vector")
        database.execute(f"CREATE TABLE rival (id bigint, camera text, vector vector({size}))".encode())
        with database.cursor().copy("COPY rival FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["bigint", "text", "bytea"])
            for id, (camera, vector) in enumerate(zip(cameras.tolist(), vectors, strict=True), 1):
                copy.write_row(
                    (id, str(camera), struct.pack(">hh", size, 0) + vector.astype(">f4").tobytes())
                )
        database.execute("CREATE INDEX ON rival (camera)")
        lists = f"WITH (lists = {len(vectors) // ITEMS_A_LIST})" if kind is Kind.IVFFLAT else ""
        build = f"CREATE INDEX graph ON rival USING {kind} (vector vector_ip_ops) {lists}"
        self.build_seconds = seconds(lambda: database.execute(build.encode()))
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")
        database.execute("CREATE EXTENSION pg_prewarm")

    def gigabytes(self, relation: str) -> float:
        (size,) = next(self.database.execute("SELECT pg_relation_size(%s)", [relation]))
        return float(size) / 1e9

    def quickest(
        self, queries: Vectors, wanted: Sequence[int | None], truth: Sequence[set[int]], recall: float
    ) -> tuple[str, Score]:
        """Of the narrowest beam that reaches the recall, and an exact scan."""
        self.database.execute("SELECT pg_prewarm('rival'), pg_prewarm('graph')")
        texts = [json.dumps(query.tolist()) for query in queries]
        where = "" if wanted[0] is None else "WHERE camera = %(camera)s"

        def search(order: str, number: int) -> list[int]:
            values = {"query": texts[number], "camera": str(wanted[number])}
            statement = f"SELECT id, camera FROM rival {where} ORDER BY {order} LIMIT {K}"
            return [row[0] for row in self.database.execute(statement.encode(), values, prepare=False)]

        exact = partial(search, "(vector <#> %(query)s::vector) + 0")  # which no index can order
        graph = partial(search, "vector <#> %(query)s::vector")
        best = "Exact", score(exact, truth if where else truth[:PROBES])
        self.database.execute("SET enable_sort = off")  # or the planner may prefer the exact scan
        scan = "relaxed_order" if where else "off"
        self.database.execute(f"SET {self.kind}.iterative_scan = {scan}".encode())
        for beam in BEAMS:
            self.database.execute(f"SET {self.kind.beam} = {beam}".encode())
            if score(graph, truth[:PROBES]).milliseconds > 2 * best[1].milliseconds:
                break
            found = score(graph, truth)
            name = f"`{self.kind.beam}` {beam}"
            typer.echo(f"{name}: {found.milliseconds:.1f} ms, recall {found.recall:.3f}", err=True)
            if found.recall >= recall:
                best = min(best, (name, found), key=lambda plan: plan[1].milliseconds)
                break
        self.database.execute("RESET ALL")
        return best


def over_http(
    service: Installation, queries: Vectors, wanted: Sequence[int | None], truth: Sequence[set[int]]
) -> Score:
    forms = [
        urlencode(given(vector=as_base64(query), model_version=1, k=K, camera=camera)).encode()
        for query, camera in zip(queries, wanted, strict=True)
    ]
    with service.poster("application/x-www-form-urlencoded") as post:

        def search(number: int) -> list[int]:
            reply = json.loads(post(f"/v1/galleries/{GALLERY}/search", forms[number]))
            return [match["item_id"] for match in reply["matches"]]

        score(search, truth[:PROBES])
        return score(search, truth)


def measure(service: Installation, crowd: Crowd, items: int, kind: Kind) -> None:
    flat = faiss.IndexFlatIP(len(crowd.mean))
    queries, cameras = fill(service.services, crowd, flat, items)
    vectors = flat.reconstruct_n(0, items)
    flat.reset()
    built = seconds(service.services.build_index)
    service.admin.embed(GeneratedSite(0).photo(0))  # so that the network is not counted as the index
    before = service.process.memory_info().rss
    cases: dict[str, Sequence[int | None]] = {
        "None": [None] * len(queries),
        f"One camera in {CAMERAS}": [number % CAMERAS for number in range(len(queries))],
    }
    rows = []
    with psycopg.connect(service.database_url, autocommit=True) as database:
        rival = Pgvector(database, vectors, cameras, kind)
        for name, wanted in cases.items():
            truth = true_best(vectors, cameras, queries, wanted)
            ours = over_http(service, queries, wanted, truth)
            plan, theirs = rival.quickest(queries, wanted, truth, ours.recall)
            figures = [f"{one.milliseconds:.1f} ms, {one.recall:.3f}" for one in (ours, theirs)]
            rows.append([name, *figures, plan, f"{ours.milliseconds / theirs.milliseconds:.2f}x"])
        graph, heap = rival.gigabytes("graph"), rival.gigabytes("rival")
    whole = service.process.memory_info().rss
    growth = (whole - before) / 1e9
    typer.echo(f"{machine.processor()}; {items:,} items.\n")
    typer.echo(
        table(["Filter", "HTTP: median, recall", "pgvector", "Its plan", "Time against pgvector"], rows)
    )
    typer.echo(
        f"\nThe API grew by {growth:.2f} GB, to {whole / 1e9:.2f} GB with its network. pgvector's index has "
        f"{graph:.2f} GB and its table {heap:.2f} GB. The growth is {growth / graph:.0%} of that index, "
        f"and the whole process {whole / 1e9 / (graph + heap):.0%} of index and table.\n"
        f"Building the index took {built:.0f} s, and pgvector's {rival.build_seconds:.0f} s."
    )


def main(
    archives: Path,
    cache: Annotated[Path, typer.Option(help="The cache of benchmarks.lifelong.")],
    items: Annotated[int, typer.Option(min=20_000)] = 1_000_000,
    index: Annotated[Kind, typer.Option(help="pgvector's. HNSW takes far longer to build.")] = Kind.HNSW,
) -> None:
    crowd = Crowd.fitted_to([embedded(archives, cache, site) for site in SITES])
    with installation() as service:
        measure(service, crowd, items, index)


if __name__ == "__main__":
    typer.run(main)

"""Search by vector over HTTP: against pgvector at the same recall, and with a new filter against without.

python -m benchmarks.search.pgvector ARCHIVES --cache DIR --builds DIR
"""

import json
import shutil
import struct
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode

import faiss
import numpy as np
import psycopg
import typer
from psycopg.adapt import Dumper
from psycopg.pq import Format
from psycopg.types import TypeInfo

from benchmarks import machine
from benchmarks.embeddings import embedded_by_starter
from benchmarks.results import table
from benchmarks.search.crowd import CAMERAS, Crowd
from benchmarks.search.index import START, STEP, Filled, K, fill
from benchmarks.search.on_postgresql import Installation, database, installation
from benchmarks.search.vector_service import GALLERY
from benchmarks.speed.measuring import seconds
from reidloop.galleries import as_base64
from reidloop_engine.search import Ids, Vectors
from reidloop_engine.search.flat import digest_of
from reidloop_engine.search.profile import SURVEYED_AT_ONCE
from reidloop_services.core.db.base import Json
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.search import Filters, VectorQuery
from reidloop_services.galleries.service import put_gallery
from reidloop_services.galleries.thresholds import FOR_GROUPING, FOR_SEARCH, Rates, threshold_for
from reidloop_services.models.tables import Version

SITES = ("market", "cuhk03", "cuhk01", "ward")
BEAMS = (10, 20, 30, 40, 60, 80, 100, 125, 150, 200, 250, 320, 400, 500, 600, 800, 1000)  # up to HNSW's limit
ITEMS_A_LIST = 1000  # as pgvector advises up to a million
PROBES = 20  # queries that show a plan to be too slow to try in full
CENTRED_AT_ONCE = 50_000
PLAIN = {"false_match_rate": FOR_GROUPING.false_match_rate}  # one threshold for every query and filter
Search = Callable[[int], list[int]]  # from a query's number to item ids


class Kind(StrEnum):
    HNSW = "hnsw"
    IVFFLAT = "ivfflat"
    NONE = "none"

    @property
    def beam(self) -> str:
        return "hnsw.ef_search" if self is Kind.HNSW else "ivfflat.probes"


class Score(NamedTuple):
    milliseconds: float
    recall: float

    def __str__(self) -> str:
        return f"{self.milliseconds:.2f} ms, {self.recall:.3f}"


def timed(search: Callable[[int], Any], count: int) -> tuple[float, list[Any]]:
    """The median of the milliseconds, and the answers."""
    taken, answers = [], []
    for number in range(count):
        began = time.perf_counter()
        answers.append(search(number))
        taken.append(time.perf_counter() - began)
    return 1000 * median(taken), answers


def score(search: Search, truth: Sequence[set[int]]) -> Score:
    milliseconds, answers = timed(search, len(truth))
    return Score(milliseconds, sum(map(len, map(set.intersection, truth, answers))) / sum(map(len, truth)))


def true_best(vectors: Vectors, cameras: Ids, queries: Vectors, wanted: Sequence[Json]) -> list[set[int]]:
    """Row n is item n + 1."""
    if not wanted[0]:
        return [*map(set, (faiss.knn(queries, vectors, K, faiss.METRIC_INNER_PRODUCT)[1] + 1).tolist())]
    admitted = (np.flatnonzero(cameras == int(one["camera"])) for one in wanted)
    return [
        set((rows[np.argsort(-(vectors[rows] @ query))[:K]] + 1).tolist())
        for rows, query in zip(admitted, queries, strict=True)
    ]


def _packed(vector: Vectors) -> bytes:
    return struct.pack(">hh", len(vector), 0) + vector.astype(">f4").tobytes()


class Pgvector:
    """Asked directly, by a prepared statement with a binary vector. It has no key, audit entry or HTTP."""

    def __init__(self, connection: psycopg.Connection, kind: Kind) -> None:
        self.database, self.kind, self.table = connection, kind, f"rival_{kind}"

    def build(self, vectors: Vectors, cameras: Ids) -> None:
        """Unless an earlier run has."""
        if next(self._run(f"SELECT to_regclass('{self.table}')"))[0]:
            return
        with self.database.transaction():
            self._run("CREATE EXTENSION IF NOT EXISTS vector; CREATE EXTENSION IF NOT EXISTS pg_prewarm")
            self._run(
                f"CREATE TABLE {self.table} (id bigint, camera text, vector vector({vectors.shape[1]}))"
            )
            with self.database.cursor().copy(
                f"COPY {self.table} FROM STDIN (FORMAT BINARY)".encode()
            ) as copy:
                copy.set_types(["bigint", "text", "bytea"])
                for id, (camera, vector) in enumerate(zip(cameras.tolist(), vectors, strict=True), 1):
                    copy.write_row((id, str(camera), _packed(vector)))
            self._run(f"CREATE INDEX ON {self.table} (camera)")
            if self.kind is not Kind.NONE:
                lists = f"WITH (lists = {len(vectors) // ITEMS_A_LIST})" if self.kind is Kind.IVFFLAT else ""
                build = f"CREATE INDEX ON {self.table} USING {self.kind} (vector vector_ip_ops) {lists}"
                typer.echo(f"pgvector built its index in {seconds(partial(self._run, build)):.0f} s.")
        self._run("VACUUM ANALYZE")
        self._run("CHECKPOINT")

    def gigabytes(self) -> float:
        return float(next(self._run(f"SELECT pg_total_relation_size('{self.table}')"))[0]) / 1e9

    def plans(
        self, queries: Vectors, wanted: Sequence[Json], truth: Sequence[set[int]], recall: float
    ) -> dict[str, Score]:
        """An exact scan, and ever wider beams until one reaches the recall."""
        self._run(f"SELECT pg_prewarm(oid) FROM pg_class WHERE relname ^@ '{self.table}'")
        vector_type = TypeInfo.fetch(self.database, "vector")
        assert vector_type
        vector_oid = vector_type.oid

        class VectorDumper(Dumper):
            format, oid = Format.BINARY, vector_oid

            def dump(self, obj: Vectors) -> bytes:
                return _packed(obj)

        self.database.adapters.register_dumper(np.ndarray, VectorDumper)
        where = "WHERE camera = %(camera)s" if wanted[0] else ""

        def search(order: str, number: int) -> list[int]:
            statement = f"SELECT id, camera FROM {self.table} {where} ORDER BY {order} LIMIT {K}"
            values = {"query": queries[number], **wanted[number]}
            return [row[0] for row in self.database.execute(statement.encode(), values, prepare=True)]

        exact = partial(search, "(vector <#> %(query)b) + 0")  # which no index can order
        graph = partial(search, "vector <#> %(query)b")
        plans = {"Exact": score(exact, truth if where else truth[:PROBES])}
        if self.kind is Kind.NONE:
            return plans
        self._run("SET enable_sort = off")  # or the planner may prefer the exact scan
        self._run(f"SET {self.kind}.iterative_scan = {'relaxed_order' if where else 'off'}")
        for beam in BEAMS:
            self._run(f"SET {self.kind.beam} = {beam}")
            if score(graph, truth[:PROBES]).milliseconds > 2 * plans["Exact"].milliseconds:
                break
            found = plans[f"`{self.kind.beam}` {beam}"] = score(graph, truth)
            typer.echo(f"{self.kind.beam} {beam}: {found}", err=True)
            if found.recall >= recall:
                break
        self._run("RESET ALL")
        return plans

    def _run(self, statement: str) -> psycopg.Cursor[Any]:
        return self.database.execute(statement.encode())


def prepare(folder: Path, crowd: Callable[[], Crowd], items: int, kind: Kind) -> tuple[Vectors, Filled]:
    """Fills a gallery and pgvector's table, or finds them as an earlier run left them."""
    if not (kept := folder / "vectors.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    with database(folder) as (url, services), psycopg.connect(url, autocommit=True) as connection:
        if not kept.exists():
            fitted = crowd()
            flat = faiss.IndexFlatIP(len(fitted.mean))
            filled = fill(services, fitted, flat, items)
            typer.echo(f"reidloop built its index in {seconds(services.build_index):.0f} s.")
            np.savez(folder / "part.npz", flat.reconstruct_n(0, items), *filled)
            (folder / "part.npz").rename(kept)
            flat.reset()
        vectors, *rest = np.load(kept).values()
        Pgvector(connection, kind).build(vectors, Filled(*rest).cameras)
    return vectors, Filled(*rest)


class Searches:
    """reidloop's side. Each query has form fields of its own."""

    def __init__(self, service: Installation, filled: Filled) -> None:
        self.service, self.filled = service, filled
        self.texts = [*map(as_base64, filled.queries)]

    def over_http(self, fields: Sequence[Json]) -> tuple[float, list[list[Json]]]:
        forms = [
            urlencode({"vector": text, "model_version": 1, "k": K, **own}).encode()
            for text, own in zip(self.texts, fields, strict=False)
        ]
        with self.service.poster("application/x-www-form-urlencoded") as post:
            path = f"/v1/galleries/{GALLERY}/search"
            return timed(lambda number: json.loads(post(path, forms[number]))["matches"], len(forms))

    def without_http(self, fields: Sequence[Json], rates: Rates = FOR_SEARCH) -> float:
        search, queries = self.service.services.searcher.search, [VectorQuery(one, 1) for one in self.texts]
        return timed(
            lambda n: search(GALLERY, queries[n], K, Filters(**fields[n]), None, rates), len(fields)
        )[0]

    def score(self, fields: Sequence[Json], truth: Sequence[set[int]]) -> Score:
        milliseconds, answers = self.over_http(fields)
        return Score(milliseconds, score(lambda n: [one["item_id"] for one in answers[n]], truth).recall)

    def false_alarms(self, answers: Sequence[Sequence[Json]]) -> float:
        """The share of the searches in which somebody else than the person sought is a match."""
        pairs = zip(answers, map(str, self.filled.sought), strict=True)
        alarms = [any(one["is_match"] and one["person_id"] != own for one in found) for found, own in pairs]
        return float(np.mean(alarms))

    def centre(self, vectors: Vectors) -> Vectors:
        """Centres the vectors in place as the gallery does, and gives its centred queries."""
        with self.service.services.index() as index:
            pass
        centring = index.profile(True, threshold_for(Version(), FOR_GROUPING).threshold).centring(index)
        assert centring
        digests = np.array([digest_of(str(camera)) for camera in range(CAMERAS)])[self.filled.cameras]
        for start in range(0, len(vectors), CENTRED_AT_ONCE):
            rows = slice(start, start + CENTRED_AT_ONCE)
            vectors[rows] = centring(vectors[rows], digests[rows])
        return np.array([centring.query(query, digest_of(None)) for query in self.filled.queries])


def new_filters(items: int, count: int) -> dict[str, list[Json]]:
    """No search has the filter of the one before it."""
    random = np.random.default_rng(2)

    def spans(share: float) -> list[Json]:
        starts = (
            START + first * STEP
            for first in random.integers(items - round(share * items), size=count).tolist()
        )
        return [{"captured_after": one, "captured_before": one + share * items * STEP} for one in starts]

    return {
        "None": [{}] * count,
        f"One camera in {CAMERAS}": [{"camera": str(number % CAMERAS)} for number in range(count)],
        "30% of the time": spans(0.3),
        "1% of the time": spans(0.01),
        "200 items' time": spans(200 / items),
        "100 items' time": spans(100 / items),
        "One person": [{"person_id": str(one)} for one in random.integers(items // 5, size=count)],
    }


def measure(service: Installation, vectors: Vectors, filled: Filled, kind: Kind) -> None:
    items, ours = len(vectors), Searches(service, filled)
    filters = new_filters(items, len(filled.queries))
    compared, unfiltered = dict([*filters.items()][:2]), filters["None"]
    warming = unfiltered[: PROBES + items // 5 // SURVEYED_AT_ONCE]  # by then the strangers are measured

    put_gallery(service.services.context, GALLERY, GalleryOptions.model_validate({"centre_cameras": False}))
    ours.over_http([PLAIN] * PROBES)
    truths = {name: true_best(vectors, filled.cameras, filled.queries, one) for name, one in compared.items()}
    plain = {name: ours.score([own | PLAIN for own in compared[name]], truths[name]) for name in compared}

    put_gallery(service.services.context, GALLERY, GalleryOptions.model_validate({"centre_cameras": True}))
    warmed, centred_queries = seconds(partial(ours.over_http, warming)), ours.centre(vectors)
    rows = []
    with psycopg.connect(service.database_url, autocommit=True) as connection:
        rival = Pgvector(connection, kind)
        for name, wanted in compared.items():
            default = ours.score(wanted, true_best(vectors, filled.cameras, centred_queries, wanted))
            plans = rival.plans(filled.queries, wanted, truths[name], max(default.recall, plain[name].recall))
            for label, own in (("Plain", plain[name]), ("Defaults", default)):
                good = (plan for plan in plans if plans[plan].recall >= own.recall or plan == "Exact")
                plan = min(good, key=lambda one: plans[one].milliseconds)
                ratio = own.milliseconds / plans[plan].milliseconds
                rows.append([name, label, str(own), str(plans[plan]), plan, f"{ratio:.2f}x"])
        gigabytes = rival.gigabytes()
    typer.echo(f"\n{machine.processor()}; {items:,} items.\n")
    columns = ["Filter", "Search", "HTTP: median, recall", "pgvector", "Its plan", "Time against pgvector"]
    typer.echo(table(columns, rows) + "\n")

    ours.without_http(warming)
    used = sum(service.process.cpu_times()[:2])
    base = ours.over_http([PLAIN] * len(unfiltered))[0], ours.without_http(unfiltered, FOR_GROUPING)
    used = 1000 * (sum(service.process.cpu_times()[:2]) - used) / len(unfiltered)
    rows = [["None, and a plain threshold", *(f"{one:.2f} ms" for one in base), ""]]
    for name, wanted in filters.items():
        milliseconds, answers = ours.over_http(wanted)
        pairs = zip((milliseconds, ours.without_http(wanted)), base, strict=True)
        times = (f"{own:.2f} ms ({own / other:.2f}x)" for own, other in pairs)
        rows.append([name, *times, f"{ours.false_alarms(answers):.1%}"])
    typer.echo(table(["A new filter, in a centred gallery", "HTTP", "Without HTTP", "False alarms"], rows))
    typer.echo(
        f"\nA plain search takes {used:.2f} ms of the API's processor time. The API holds "
        f"{service.process.memory_info().rss / 1e9:.2f} GB, and pgvector's table and indexes have "
        f"{gigabytes:.2f} GB. The first {len(warming)} searches with "
        f"the defaults, which measure the gallery, took {warmed:.1f} s together."
    )


def main(
    archives: Path,
    cache: Annotated[Path, typer.Option(help="The cache of benchmarks.lifelong.")],
    builds: Annotated[Path, typer.Option(help="Keeps the databases. PostgreSQL's user must reach it.")],
    items: Annotated[list[int], typer.Option(min=20_000)] = [40_000, 1_000_000],  # noqa: B006
    index: Annotated[Kind, typer.Option(help="pgvector's. HNSW takes far longer to build.")] = Kind.HNSW,
    only_prepare: Annotated[bool, typer.Option(help="Build the databases, and time nothing.")] = False,
) -> None:
    def crowd() -> Crowd:
        return Crowd.fitted_to([embedded_by_starter(archives, cache, site) for site in SITES])

    for count in items:
        folder = builds.resolve() / f"pgvector-{count}"
        vectors, filled = prepare(folder, crowd, count, index)
        if not only_prepare:
            with installation(folder) as service:
                measure(service, vectors, filled, index)


if __name__ == "__main__":
    typer.run(main)

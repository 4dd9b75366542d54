"""Making the starter version 0 of an installation that has no version."""

import io
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np
import structlog
from sqlalchemy import Select, Table, exists, false, func, select, update
from sqlalchemy.orm import Session

from reidloop_engine.errors import EngineError
from reidloop_engine.evaluation.calibration import Calibration, calibrate_on
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, now
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.logs import configure_logging
from reidloop_services.core.objects import Installation, stored
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.jobs.tables import ACTIVE, UNLISTED, Job
from reidloop_services.models.graphs import ensure_graph
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.schemas import GateCheck, GateDecision
from reidloop_services.models.service import awaited_starter, calibration_columns
from reidloop_services.models.tables import STARTER, Graph, Version
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.stages.publish import switch_to

if TYPE_CHECKING:
    from reidloop_engine.networks.embedder import Embedder

ON_ITS_WAY = "The starter is on its way: a `gpu` worker downloads its backbone. Try again shortly."
UNJUDGED = (
    "It is the starter, which ships with reidloop and has learned no site. The first update must beat it."
)
CALIBRATION_SEED, CALIBRATION_PEOPLE = 0, 160
CROWD = 40  # people who are compared with one another, so that about a quarter of the pairs are look-alikes
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 10, 300
TRY_SECONDS = 1800  # a later try resumes the download
# How long an API process puts off its first answer for the starter, with and without a download to wait for.
DOWNLOAD_SECONDS, MAKING_SECONDS = 10, 60


@contextmanager
def providing_starter(context: Context, *, may_download: bool) -> Iterator[Callable[[], None]]:
    """Tries in the background for as long as the block lasts. Gives a short wait for the first try."""
    provider = _Provider(context, may_download)
    if not _await_starter(context):
        yield lambda: None
        return
    thread = threading.Thread(target=provider.run, daemon=True)
    thread.start()
    try:
        yield provider.wait_for_first_try
    finally:
        provider.stopping.set()
        thread.join(context.settings.wait_seconds)


def install_awaited_starter(context: Context) -> None:
    """Before an update chooses its parent, since its earlier stages may have got the backbone first."""
    with context.db.read() as session:
        is_awaited = awaited_starter(session) is not None
    if is_awaited:
        try_starter(context, may_download=False)


def try_starter(context: Context, *, may_download: bool) -> None:
    """Any number of processes may try at once. A failure is recorded where every process can tell of it."""
    try:
        if may_download or _backbone_is_at_hand(context.settings):
            with suppress(ConflictError):
                _install(context)
    except EngineError as error:
        _note_failure(context, str(error))
    except Exception:  # any key may read the note, so a server's own words stay in the log
        structlog.get_logger().exception("the starter crashed")
        _note_failure(context, "The log has the cause.")


def calibrate_starter(embedder: "Embedder") -> Calibration | None:
    """On look-alikes, since random drawn people are far less alike than a real site's strangers."""
    import torch

    from reidloop_engine.drawing.people import drawn_look_alikes
    from reidloop_engine.evaluation.evaluate import embed_set
    from reidloop_engine.runtime import Runtime

    people = drawn_look_alikes(CALIBRATION_SEED, CALIBRATION_PEOPLE)
    vectors = embed_set(embedder, people, Runtime(torch.device("cpu"), bfloat16=False))
    crowds = (vectors[start : start + CROWD] for start in range(0, len(vectors), CROWD))
    return calibrate_on((crowd @ crowd.T)[np.triu_indices(len(crowd), 1)] for crowd in crowds)


def rows_beyond_the_starter(table: Table) -> Select[*tuple[Any, ...]]:
    """Without what a first start makes by itself: the starter, its job and its network's graph."""
    rows = select(table)
    match table.name:
        case Version.__tablename__:
            return rows.where(table.c.version != STARTER)
        case Job.__tablename__:
            return rows.where(table.c.number != UNLISTED)
        case Graph.__tablename__:
            return rows.where(false())
    return rows


class _Provider:
    """Each try is a process of its own, so that a download can be stopped, and a worker loads no torch."""

    def __init__(self, context: Context, may_download: bool) -> None:
        self._context, self._may_download = context, may_download
        self._tried, self.stopping = threading.Event(), threading.Event()

    def wait_for_first_try(self) -> None:
        if not self._tried.wait(DOWNLOAD_SECONDS) and _backbone_is_at_hand(self._context.settings):
            self._tried.wait(MAKING_SECONDS)

    def run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                with self._context.db.read() as session:
                    is_awaited, has_room = awaited_starter(session) is not None, _has_room(session)
                if is_awaited and has_room:
                    self._try_in_child()
            except Exception as error:  # the database may be restarting
                structlog.get_logger().warning("starter not tried", error=repr(error))
                is_awaited = True
            self._tried.set()
            if not (is_awaited and self._may_download) or self.stopping.wait(pause):
                return
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _try_in_child(self) -> None:
        arguments, until = (self._context.settings, self._may_download), monotonic() + TRY_SECONDS
        child = multiprocessing.get_context("spawn").Process(target=_run_child, args=arguments, daemon=True)
        child.start()
        while child.is_alive() and monotonic() < until and not self.stopping.is_set():
            wait([child.sentinel], 0.5)
        child.kill()
        child.join()
        if child.exitcode and not self.stopping.is_set():
            _note_failure(self._context, f"Its process took too long, or ended with status {child.exitcode}.")


def _run_child(settings: Settings, may_download: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    configure_logging(settings)
    try_starter(Context.open(settings, send=lambda queue, stage_id: None), may_download=may_download)


def _await_starter(context: Context) -> bool:
    """Whether the installation is to get it. If so, requests are told from now on what they wait for."""
    with context.db.read() as session:
        if session.scalar(select(exists(Version))):
            return False
    note = func.coalesce(Installation.starter_note, ON_ITS_WAY) if context.settings.starter else None
    with context.db.write() as session:
        session.execute(update(Installation).values(starter_note=note))
    return context.settings.starter


def _has_room(session: Session) -> bool:
    """An update that has begun with no parent would be held, and would have no map from the starter."""
    training = exists().where(UPDATE.jobs, Job.state.in_(ACTIVE), Job.plan.is_not(None))
    return not session.scalar(select(exists(Version) | training))


def _backbone_is_at_hand(settings: Settings) -> bool:
    return Pretrained(settings.pretrained_dir).is_at_hand(DEFAULT.network.backbone)


def _install(context: Context) -> None:
    """The whole weights are stored, so that a later release's starter changes no stored vector's meaning."""
    from reidloop_engine.starter.weights import load_starter

    embedder = load_starter(Pretrained(context.settings.pretrained_dir))
    calibration = calibrate_starter(embedder)
    ensure_graph(context, embedder.network)  # With it, no API process loads torch for the starter.
    key = f"{keys.STARTER}{new_id()}.safetensors"
    with stored(context, key, io.BytesIO(embedder.to_bytes())) as session:
        if not _has_room(session):
            raise ConflictError("starter_not_needed", "Another process came first.")
        job = Job(number=UNLISTED, turn=0, kind="starter", state="succeeded", request={}, finished_at=now())
        session.add(job)
        session.flush()
        version = Version(
            version=STARTER,
            job_id=job.id,
            fresh=True,
            recipe=dump_recipe(replace(DEFAULT, network=embedder.network)),
            weights_key=key,
            **calibration_columns(calibration),
            gate=GateDecision(passed=True, checks=[GateCheck(passed=True, reason=UNJUDGED)]).model_dump(),
        )
        session.add(version)
        session.flush()
        switch_to(session, version)
        session.execute(update(Installation).values(starter_note=None))
    structlog.get_logger().info("the starter is live", version=STARTER)


def _note_failure(context: Context, cause: str) -> None:
    structlog.get_logger().warning("the starter could not be made; it is tried again", cause=cause)
    note = f"The starter could not be made, and is tried again every few minutes. {cause}"
    with context.db.write() as session:
        session.execute(update(Installation).values(starter_note=note))

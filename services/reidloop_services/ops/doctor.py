"""The checks of `reidloop doctor`. They mend nothing, but make a missing bucket, as a start would."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import func, select

from reidloop_engine.gpu import IS_FULL, examine_gpu, processor_has_bfloat16
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.onnx.graph import require_fit
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id
from reidloop_services.core.db.migrations import require_current_schema
from reidloop_services.core.objects import require_finished_restore, store_is_ours, undeleted
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import describe_refusals
from reidloop_services.jobs.tables import Job
from reidloop_services.models.graphs import find_graph
from reidloop_services.models.recipes import parse_recipe
from reidloop_services.models.service import awaited_starter, live_version
from reidloop_services.models.serving import load_version, read_version
from reidloop_services.ops.workers import overdue_uploads, queue_loads
from reidloop_services.privacy.job import ERASURE
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.sites.evaluation_sets import sites_that_may_hold_copies

State = Literal["ok", "warning", "failed", "skipped"]
Verdict = tuple[State, str]
LOW_BYTES = 5 * 2**30


class Finding(NamedTuple):
    check: str
    state: State
    detail: str


@dataclass(frozen=True)
class Doctor:
    context: Context
    ping_broker: Callable[[], None]

    def examine(self) -> Iterator[Finding]:
        """A check is skipped where a server that it needs has failed."""
        both = {"database", "object store"}
        checks: list[tuple[str, Callable[[], Verdict], set[str]]] = [
            ("settings", self._settings, set()),
            ("database", self._database, set()),
            ("object store", self._store, set()),
            ("broker", self._broker, set()),
            ("objects", self._objects, both),
            ("live model", self._model, both),
            ("queues", self._queues, {"database"}),
            ("deletions", self._deletions, {"database"}),
            ("pretrained files", self._pretrained, {"database"}),
            ("disk", self._disk, set()),
            ("device", self._device, set()),
        ]
        failed = set[str]()
        for name, check, needs in checks:
            verdict: Verdict
            try:
                verdict = ("skipped", f"It needs the {min(needs & failed)}.") if needs & failed else check()
            except Exception as error:
                verdict = "failed", " ".join(str(error).split())
            finding = Finding(name, *verdict)
            failed |= {name} if finding.state == "failed" else set()
            yield finding

    def _settings(self) -> Verdict:
        settings = self.context.settings
        names = ("database_url", "broker_url", "s3_endpoint")
        unset = [f"REIDLOOP_{name.upper()}" for name in names if not getattr(settings, name)]
        if len(unset) == len(names):
            return "ok", f"Embedded, in {settings.home}."
        if unset:
            return "warning", f"Without {' and '.join(unset)}, all processes must share {settings.home}."
        return "ok", "Cluster."

    def _database(self) -> Verdict:
        require_current_schema(self.context.db)
        return "ok", f"{'SQLite' if self.context.db.is_sqlite else 'PostgreSQL'}, with this release's schema."

    def _store(self) -> Verdict:
        store = self.context.store
        store.prepare()
        require_finished_restore(store)
        key = store.put_bytes(f"{keys.MODELS}probe-{new_id()}", b"probe")
        read_back = store.get(key)
        store.delete([key])
        if read_back != b"probe":
            return "failed", "It gave back other bytes than it was given."
        if missing := store.missing_rights():
            return "warning", f"Footage may outlive its deletion. Grant {', '.join(missing)}."
        return "ok", "It writes, reads and deletes."

    def _broker(self) -> Verdict:
        self.ping_broker()
        return "ok", "It answers."

    def _objects(self) -> Verdict:
        if not store_is_ours(self.context):
            return "failed", "The store belongs to another database. Check the bucket's and database's names."
        named = referenced_keys(self.context)
        stored = {found.key for prefix in keys.TOP_LEVEL for found in self.context.store.list(prefix)}
        if lost := (named - stored) & referenced_keys(self.context):  # the rest were deleted meanwhile
            return "failed", f"The store has lost {len(lost)}, such as {min(lost)}. Restore a backup."
        return "ok", f"The store has all {len(named)} that the database names."

    def _model(self) -> Verdict:
        with self.context.db.read() as session:
            live, awaited = live_version(session), awaited_starter(session)
        if live is None:
            return ("warning", awaited) if awaited else ("ok", "There is none yet.")
        if graph := find_graph(self.context, live.network):  # It knows every weight's shape, as torch would.
            require_fit(graph, read_version(self.context, live.version))
        else:
            load_version(self.context, live.version)
        return "ok", f"Version {live.version} loads."

    def _queues(self) -> Verdict:
        with self.context.db.read() as session:
            loads = queue_loads(self.context.db, session)
        if idle := [queue for queue, load in loads.items() if load.waiting and not load.running]:
            return (
                "warning",
                f"Stages wait, and none runs. Is `reidloop worker --queues {','.join(idle)}` up?",
            )
        return "ok", f"{sum(load.running for load in loads.values())} stages are running."

    def _deletions(self) -> Verdict:
        unfinished = (
            ERASURE.jobs,
            Job.state == "failed",
            Job.error["code"].as_string() != "person_not_found",
        )
        with self.context.db.read() as session:
            erasures, uploads = (
                session.scalar(select(func.count(Job.id)).where(*unfinished)),
                overdue_uploads(session, self.context.settings),
            )
            refused = undeleted(session)
            copying = [] if self.context.settings.keep_photographs else sites_that_may_hold_copies(session)
        if refused:
            return "failed", f"{describe_refusals(refused)} Lift the hold, or mend the rights."
        if erasures:
            return "failed", f"{erasures} erasures have failed. `reidloop erasures` lists them; retry each."
        if uploads:
            return "warning", f"{uploads} uploads are past their deadline. The `control` worker deletes them."
        if copying:
            return "warning", f"Memories of {', '.join(copying)} may copy photographs. Delete those sites."
        return "ok", "None is overdue."

    def _pretrained(self) -> Verdict:
        with self.context.db.read() as session:
            live = live_version(session)
        recipe = parse_recipe(live.recipe) if live else DEFAULT
        pretrained = Pretrained(self.context.settings.pretrained_dir)
        if absent := [name for name in recipe.pretrained_names if not pretrained.is_at_hand(name)]:
            return "warning", f"Training needs {' and '.join(absent)}. On a worker, run `reidloop fetch`."
        return "ok", f"Those of the recipe {recipe.name!r} are on this machine."

    def _disk(self) -> Verdict:
        folders = {
            tempfile.gettempdir(),
            *(str(home) for home in [self.context.settings.home] if home.is_dir()),
        }
        free, folder = min((shutil.disk_usage(folder).free, folder) for folder in folders)
        return "warning" if free < LOW_BYTES else "ok", f"{free / 2**30:.1f} GiB are free in {folder}."

    def _device(self) -> Verdict:
        gpu = examine_gpu()
        if gpu.fault and self.context.settings.require_gpu:
            return "failed", f"REIDLOOP_REQUIRE_GPU is set, but no GPU can be used. {gpu.explanation}"
        if gpu.is_full:
            return "warning", f"A worker on this machine waits for {gpu.cards}. {IS_FULL}"
        trains = "A worker on this machine trains on"
        if not gpu.fault:
            from reidloop_engine.runtime import Runtime  # It loads torch, which only a card is worth.

            return "ok", f"{trains} cuda, in {Runtime.detect().precision}. It took a step on {gpu.cards}."
        on_cpu = f"{trains} cpu, in {'bfloat16' if processor_has_bfloat16() else 'float32'}."
        return ("warning", f"{on_cpu} {gpu.explanation}") if gpu.cards else ("ok", f"{on_cpu} It has no GPU.")

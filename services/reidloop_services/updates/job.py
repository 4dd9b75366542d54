"""The update job: what it is asked, what it gives, and its stages.

An erasure rewinds it to the stages that read what has changed: ARCHIVE, MEMORIES or EVALUATION_SETS.
"""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func

from reidloop_engine.evaluation.calibration import Calibration
from reidloop_engine.evaluation.metrics import Interval, Scores
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.galleries.versions import Switching
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.tables import Job
from reidloop_services.models.schemas import ConfirmedPairs, GateDecision, MapScores
from reidloop_services.models.scores import OneSite
from reidloop_services.sites.schemas import Learning
from reidloop_services.uploads.cut import CUT


class GallerySource(BaseModel):
    """The items that an update learns in place of an archive."""

    id: str
    name: str
    captured_after: datetime | None = None
    captured_before: datetime | None = None

    @property
    def items(self) -> list[ColumnElement[bool]]:
        """Selects those that have crops. As in a search, a track counts if any of it lies in the range."""
        last_seen = func.coalesce(GalleryItem.captured_until, GalleryItem.captured_at)
        return [
            GalleryItem.gallery_id == self.id,
            GalleryItem.image_key.is_not(None),
            *([last_seen >= self.captured_after] if self.captured_after else []),
            *([GalleryItem.captured_at < self.captured_before] if self.captured_before else []),
        ]


class UpdateRequest(Learning):
    domain: str
    from_gallery: GallerySource | None = None
    recipe: Recipe
    recipe_chosen: bool
    overrides: tuple[str, ...] = ()  # as the upload gave them; earlier releases did not record them

    @property
    def sites(self) -> list[str]:
        """In the order in which they count as learned."""
        return [*self.together, self.domain]

    @property
    def shares_an_update(self) -> bool:
        """Whether the upload is to be learned together with other sites, now or later."""
        return self.defer or bool(self.together)


class UpdateResult(BaseModel):
    model_version: int | None  # None for an upload that is for evaluation only
    promoted: bool
    gate: GateDecision | None = None
    deferred: bool = False  # it waits for an update that names its site in `together`


class Ingested(BaseModel):
    training_images: int | None = None  # a later ingest replaces the upload's report


class Training(BaseModel):
    replayed_people: int | None = None  # a saved classifier fits only as many


class Evaluated(BaseModel):
    """The figures that belong to no version yet. Most are by the id of their evaluation set."""

    candidate: dict[str, Scores] = {}
    untrained: dict[str, Scores] = {}
    calibration: dict[str, Calibration | None] = {}
    maps: dict[str, MapScores] = {}
    intervals: dict[str, Interval] = {}  # of the candidate's scores
    gains: dict[str, Interval] = {}  # from the parent, or else from the untrained backbone
    mapped_gains: dict[str, Interval] = {}  # of a gallery that follows the map
    confirmed_pairs: dict[str, ConfirmedPairs | None] = {}  # the candidate's
    new_footage: dict[str, tuple[float, float]] = {}  # the scores before and with the candidate
    estimates: dict[str, float] = {}  # of the mAP lost, by the name of a site that has no set
    drifts: dict[str, tuple[int, float]] = {}  # likewise: a version before the parent, and the loss since it
    brought: dict[int, float] = {}  # the loss of what a brought model knew, since that version

    def joined(self, other: "Evaluated") -> "Evaluated":
        return Evaluated(**{name: by_set | getattr(other, name) for name, by_set in self})

    def without(self, set_id: str) -> "Evaluated":
        return Evaluated(
            **{name: {key: by_set[key] for key in by_set if key != set_id} for name, by_set in self}
        )


# What an update reads that it did not make.
ARCHIVE, PARENT, MEMORIES, EVALUATION_SETS = "archive", "parent", "memories", "evaluation sets"
FORECAST = "reidloop_services.updates.stages.inputs:forecast_update"

# An import begins as an update does. The unpack stage adds a CUT for each video that it finds.
UNPACK = Step("unpack", "cpu", "reidloop_services.updates.stages.unpack:run_unpack", NoOutput)
INGEST = Step(
    "ingest",
    "cpu",
    "reidloop_services.updates.stages.ingest:run_ingest",
    Ingested,
    reads=(ARCHIVE,),
    writes=("train",),
    lane="{domain_id}",  # later footage must know whom earlier footage held out
)
STYLE = Step(
    "style",
    "gpu",
    "reidloop_services.updates.stages.style:run_style",
    NoOutput,
    reads=("train",),
    writes=("style",),
    forecast=FORECAST,
)
TRAIN = Step(
    "train",
    "gpu",
    "reidloop_services.updates.stages.train:run_train",
    Training,
    reads=("train", "style", PARENT, MEMORIES),
    writes=("weights", "checkpoint", "resume", "links", "link"),
    lane="training",
    forecast=FORECAST,
)
EVALUATE = Step(
    "evaluate",
    "gpu",
    "reidloop_services.updates.stages.evaluate:run_evaluate",
    Evaluated,
    reads=("train", "weights", PARENT, MEMORIES, EVALUATION_SETS),
    writes=("maps", "scores"),
    lane="training",
    forecast=FORECAST,
)
# Further parts of that stage, which its first hands out. They record their figures in the first's output.
EVALUATE_SITE = Step(EVALUATE.name, EVALUATE.queue, EVALUATE.code, OneSite)
CONDENSE = Step(
    "condense",
    "gpu",
    "reidloop_services.updates.stages.condense:run_condense",
    NoOutput,
    reads=("train", "style", "weights", "checkpoint", "links", MEMORIES),
    writes=("memory",),
    lane="training",
    forecast=FORECAST,
)
PUBLISH = Step(
    "publish",
    "control",
    "reidloop_services.updates.stages.publish:run_publish",
    Switching,
    reads=("style", "weights", "maps", "scores", "memory"),
    lane="training",
)
PURGE = Step(
    "purge", "control", "reidloop_services.updates.stages.purge:run_purge", NoOutput, only_deletes=True
)

UPDATE = JobKind(
    "update",
    UpdateRequest,
    UpdateResult,
    (UNPACK, CUT, INGEST, STYLE, TRAIN, EVALUATE, CONDENSE, PUBLISH, PURGE),
    before_retry="reidloop_services.updates.rewinding:prepare_retry",
    lost_upload="Backups leave out raw footage. Upload it again: `reidloop update NAME PATH`.",
)


# What an update fixes when its training first starts, so that every later attempt continues the same run.


class Replayed(NamedTuple):
    domain: str
    memory_id: str | None  # None for a site that was learned and later deleted


class Plan(BaseModel):
    parent: int | None
    from_pretrained: bool
    steps: int
    precision: str
    domains: list[Replayed]  # oldest first

    @classmethod
    def of(cls, job: Job) -> "Plan":
        return cls.model_validate(job.plan)

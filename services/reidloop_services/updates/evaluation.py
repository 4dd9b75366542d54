"""The evaluate stage."""

from collections.abc import Callable, Container
from dataclasses import asdict
from functools import cached_property, partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.evaluate import calibrate_images, embed_set, score_images
from reidloop_engine.mapping.maps import MapPair
from reidloop_engine.mapping.measuring import measure_maps, rows_to_measure
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.evaluation_sets import open_evaluation_set
from reidloop_services.domains.tables import Domain, EvaluationSet
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.models.schemas import MapScores
from reidloop_services.models.service import live_number
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import Score
from reidloop_services.updates.companions import borrowed_by
from reidloop_services.updates.inputs import recipe_of
from reidloop_services.updates.job import EVALUATE, UPDATE, Evaluated
from reidloop_services.updates.mapping import make_maps
from reidloop_services.updates.plan import Plan

MAPS_SHARE = 0.3  # of the progress bar
Progress = Callable[[float], None]


def run_evaluate(attempt: Attempt) -> None:
    job = attempt.job
    with attempt.db.read() as session:
        parent = Plan.of(job).parent if job.plan else live_number(session)
        sets = _sets_to_score(session, job) if job.plan or parent else []
        scored = set(session.scalars(select(Score.evaluation_set_id).where(Score.version == parent)))
        trained_on = {
            one.id: {person for upload in one.domain.uploads for person in upload.train_people}
            for one in sets
        }
    evaluator = Evaluator(attempt, parent)
    done = MAPS_SHARE if evaluator.maps else 0.0
    per_image = (1 - done) / max(1, sum(one.images for one in sets))

    def progress(start: float, length: float, share: float) -> None:
        attempt.progress(start + length * share)

    for one in sets:
        report = partial(progress, done, per_image * one.images)
        parent_is_due = parent is not None and one.id not in scored
        if parent_is_due or (job.plan and one.id not in EVALUATE.output_of(job).calibration):
            with open_evaluation_set(attempt.context, one.id) as images:
                if images is not None:
                    evaluator.measure(one, images, parent_is_due, trained_on[one.id], report)
        done += per_image * one.images
    with attempt.finish("succeeded" if sets or evaluator.maps else "skipped"):
        pass


def _sets_to_score(session: Session, job: Job) -> list[EvaluationSet]:
    """Each site's latest; the site's own alone where the upload is for evaluation only."""
    is_own = EvaluationSet.upload_id.in_([job.upload_id, *borrowed_by(session, job)])
    # Later footage may have marked this site's set for deletion; its purge comes after our turn.
    in_reach = EvaluationSet.keep | EvaluationSet.domain.has(Domain.name.in_(UPDATE.request_of(job).sites))
    usable = select(EvaluationSet).where(EvaluationSet.key.is_not(None), in_reach)
    by_domain = {found.domain_id: found for found in session.scalars(usable.order_by(is_own))}
    return [found for found in by_domain.values() if job.plan or found.domain_id == job.domain_id]


class Evaluator:
    """Loads each network once, when it is first needed."""

    def __init__(self, attempt: Attempt, parent: int | None) -> None:
        self.attempt, self.parent = attempt, parent

    @cached_property
    def before(self) -> Embedder:
        """What the candidate is compared with: its parent, or else the untrained backbone."""
        if self.parent:
            return load_version(self.attempt.context, self.parent)
        pretrained = Pretrained(self.attempt.settings.pretrained_dir)
        return Embedder.from_pretrained(recipe_of(self.attempt).network, pretrained)

    @cached_property
    def candidate(self) -> Embedder:
        return Embedder.from_bytes(self.attempt.store.get(self.attempt.artifacts["weights"]))

    @cached_property
    def maps(self) -> MapPair | None:
        if not (self.attempt.job.plan and self.parent):
            return None
        return make_maps(
            self.attempt, self.before, self.candidate, lambda share: self.attempt.progress(MAPS_SHARE * share)
        )

    def measure(
        self,
        found: EvaluationSet,
        images: ImageSet,
        parent_is_due: bool,
        trained_on: Container[str],
        progress: Progress,
    ) -> None:
        job, runtime, rows = self.attempt.job, Runtime.detect(), rows_to_measure(images)
        measured, of_parent, old = Evaluated(), None, None
        if parent_is_due or (self.parent is None and found.domain.name in UPDATE.request_of(job).sites):
            whole = embed_set(self.before, images, runtime, lambda share: progress(share / 2))
            if self.parent:
                of_parent = score_images(images, whole)
            else:
                measured.untrained[found.id] = score_images(images, whole)
            old = whole[rows]
        elif self.maps:
            old = embed_set(self.before, images.at(rows), runtime, lambda share: progress(share / 2))
        if job.plan:
            new = embed_set(self.candidate, images, runtime, lambda share: progress((1 + share) / 2))
            measured.candidate[found.id] = score_images(images, new)
            measured.calibration[found.id] = calibrate_images(images, new, trained_on)
            if self.maps and old is not None:
                mapped = measure_maps(self.maps, images.at(rows), old, new[rows])
                measured.maps[found.id] = MapScores(**asdict(mapped))
        with self.attempt.write() as (session, stage):
            EVALUATE.record(stage, EVALUATE.output_of(stage).joined(measured))
            if of_parent and session.get(EvaluationSet, found.id):  # its site may have been deleted meanwhile
                session.merge(Score(version=self.parent, evaluation_set_id=found.id, **asdict(of_parent)))

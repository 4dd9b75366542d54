"""The evaluate stage, which measures the new model for the gate."""

from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, lru_cache, partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.diagnosis import score_people
from reidloop_engine.evaluation.evaluate import calibrate_images, embed_set, embed_set_with_each, score_images
from reidloop_engine.evaluation.metrics import Person, change_interval
from reidloop_engine.evaluation.probes import estimate_loss
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.search.map_fitting import measure_maps, rows_to_measure
from reidloop_engine.search.maps import MapPair
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.storage import keys
from reidloop_services.galleries.drift import note_learned_cameras
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.models.schemas import MapScores
from reidloop_services.models.score_stage import measure
from reidloop_services.models.scores import (
    Measured,
    OneSite,
    diagnosed_sets,
    keep_diagnosis,
    keep_score,
    kept_vectors,
    people_by_set,
)
from reidloop_services.models.service import live_number
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import VersionDomain
from reidloop_services.sites.evaluation_sets import new_footage_of, open_evaluation_set
from reidloop_services.sites.tables import Domain, EvaluationSet, Memory, StoredDiagnosis
from reidloop_services.updates.gate import brought_references, references
from reidloop_services.updates.job import EVALUATE, EVALUATE_SITE, UPDATE, Evaluated, Plan
from reidloop_services.updates.joint import borrowed_by
from reidloop_services.updates.stages.inputs import StoredSite, open_update, recipe_of

MAPS_SHARE = 0.3  # of the progress bar
SPREAD_IMAGES = 2000  # fewer are not worth a process and two loads of a network for each set
Progress = Callable[[float], None]


def _add_figures(job: Job, figures: Evaluated) -> None:
    """Every part of the stage keeps its figures in the first part's output."""
    EVALUATE.record(job.stage(EVALUATE.name), EVALUATE.output_of(job).joined(figures))


# Estimating what a candidate loses on the learned sites that keep no evaluation set.


def memories_to_probe(session: Session, job: Job, sets: Collection[EvaluationSet]) -> Sequence[Memory]:
    """Of the sites that the parent learned, that none of the `sets` scores, and that have no estimate yet."""
    if not job.plan:
        return []
    judged = {one.domain.name for one in sets}.union(EVALUATE.output_of(job).estimates)
    learned = select(Memory).join(VersionDomain).where(VersionDomain.version == Plan.of(job).parent)
    return session.scalars(learned.where(VersionDomain.name.not_in(judged))).all()


def estimate_sites(
    attempt: Attempt, memories: Sequence[Memory], parent: Embedder, candidate: Embedder
) -> None:
    for memory in memories:
        images, runtime = as_image_set(StoredSite(attempt, memory).memory), Runtime.detect()
        loss = estimate_loss(parent, candidate, images, runtime)
        with attempt.db.read() as session:
            site, number = session.get_one(Domain, memory.domain_id).name, Plan.of(attempt.job).parent
            earlier = [] if number is None else references(session, number, site)
        figures = Evaluated(estimates={site: loss})
        for reference in earlier:
            with suppress(ConflictError):  # it was pruned, so the next one stands in with its own loss
                drift = estimate_loss(load_version(attempt.context, reference), candidate, images, runtime)
                figures.drifts[site] = (reference, drift)
                break
        with attempt.write() as (_, stage):
            _add_figures(stage.job, figures)


def estimate_brought(attempt: Attempt, versions: Sequence[int], candidate: Embedder) -> None:
    """It counts from the first of the versions that was not pruned."""
    for number in versions:
        with suppress(ConflictError):
            reference = load_version(attempt.context, number)
            break
    else:
        return
    figures = Evaluated(brought={number: estimate_loss(reference, candidate, None, Runtime.detect())})
    with attempt.write() as (_, stage):
        _add_figures(stage.job, figures)


# Fitting the maps between a candidate and its parent, while the site's images are still there.


def make_maps(
    attempt: Attempt, parent: Embedder, candidate: Embedder, progress: Callable[[float], None]
) -> MapPair:
    """An earlier attempt's are kept, since its measurements are."""
    if key := attempt.artifacts.get("maps"):
        return MapPair.from_bytes(attempt.store.get(key))
    with open_update(attempt, Plan.of(attempt.job)) as update:
        maps = update.fit_maps(parent, candidate, progress)
    key = attempt.store.put_bytes(attempt.key(keys.MODELS, "maps.safetensors"), maps.to_bytes())
    with attempt.write() as (session, _):
        attempt.keep(session, "maps", key)
    return maps


def run_evaluate(attempt: Attempt) -> None:
    """Its first part fits the maps. It then scores the sets itself, or hands each to a part of its own."""
    job, is_first = attempt.job, attempt.stage.part == 0
    with attempt.db.read() as session:
        parent = Plan.of(job).parent if job.plan else live_number(session)
        sets = _sets_to_score(session, job) if job.plan or parent is not None else []
        unscored = memories_to_probe(session, job, sets)
        if not is_first:
            own = EVALUATE_SITE.output_of(attempt.stage).domain_id
            sets = [one for one in sets if one.domain_id == own]
            unscored = [one for one in unscored if one.domain_id == own]  # its set has gone meanwhile
        is_unestimated = job.plan and is_first and not EVALUATE.output_of(job).brought
        brought = brought_references(session, parent) if is_unestimated and parent is not None else []
        known = diagnosed_sets(session, parent)
        parent_lacks = {one.id for one in sets if parent is not None and one.id not in known}
        calibrated = EVALUATE.output_of(job).calibration
        due = [one for one in sets if one.id in parent_lacks or (job.plan and one.id not in calibrated)]
        footage = new_footage_of(session, job.upload_id, *borrowed_by(session, job)) if job.plan else []
        trained_on = {
            one.id: {person for upload in one.domain.uploads for person in upload.train_people} for one in due
        }
    evaluator, images_due = Evaluator(attempt, parent), sum(one.images for one in due)
    done = MAPS_SHARE if evaluator.maps and is_first else 0.0
    if job.plan and is_first:
        _note_cameras(attempt)
    if brought:
        estimate_brought(attempt, brought, evaluator.candidate)
    if unscored:
        estimate_sites(attempt, unscored, evaluator.before, evaluator.candidate)
    for one in footage if is_first else ():
        if one.id not in EVALUATE.output_of(job).new_footage:
            evaluator.measure_new_footage(one, lambda _: attempt.progress(done))
    if len(due) > 1 and images_due >= SPREAD_IMAGES:
        with attempt.finish() as (_, stage):
            _hand_out(stage, due)
        return
    per_image = (1 - done) / max(1, images_due)

    def progress(start: float, length: float, share: float) -> None:
        attempt.progress(start + length * share)

    for one in due:
        report = partial(progress, done, per_image * one.images)
        with open_evaluation_set(attempt.context, one.id) as images:
            if images is not None:
                evaluator.measure(one, images, one.id in parent_lacks, trained_on[one.id], report)
        done += per_image * one.images
    with attempt.finish("succeeded" if sets or evaluator.maps else "skipped"):
        pass


def _note_cameras(attempt: Attempt) -> None:
    """Tell the galleries which of their cameras the candidate learned, while the images are still there."""
    load = lru_cache(1)(partial(load_version, attempt.context))
    with open_update(attempt) as update:
        note_learned_cameras(
            attempt,
            [update.images, *update.together.values()],
            lambda version, images: embed_set(load(version), images, Runtime.detect()),
        )


def _hand_out(first: Stage, sets: Sequence[EvaluationSet]) -> None:
    """The largest first, so that the workers end together. A rewound job has parts that can serve again."""
    new = {one.domain_id: OneSite.of(one) for one in sorted(sets, key=lambda one: -one.images)}
    for part in (one for one in first.job.stages if one.position == first.position and one.part):
        if new.pop(EVALUATE_SITE.output_of(part).domain_id, None):
            scheduler.requeue(part)
    EVALUATE_SITE.add_parts(first.job, first.position, [*new.values()])


def _sets_to_score(session: Session, job: Job) -> list[EvaluationSet]:
    """Each site's latest; the site's own alone where the upload is for evaluation only."""
    is_own = EvaluationSet.upload_id.in_([job.upload_id, *borrowed_by(session, job)])
    # Later footage may have marked this site's set for deletion; its purge comes after our turn.
    in_reach = EvaluationSet.keep | EvaluationSet.domain.has(Domain.name.in_(UPDATE.request_of(job).sites))
    usable = select(EvaluationSet).where(
        EvaluationSet.key.is_not(None), ~EvaluationSet.is_new_footage, in_reach
    )
    by_domain = {found.domain_id: found for found in session.scalars(usable.order_by(is_own))}
    return [found for found in by_domain.values() if job.plan or found.domain_id == job.domain_id]


class Evaluator:
    """Loads each network once, when it is first needed."""

    def __init__(self, attempt: Attempt, parent: int | None) -> None:
        self.attempt, self.parent = attempt, parent

    @cached_property
    def before(self) -> Embedder:
        """What the candidate is compared with: its parent, or else the untrained backbone."""
        if self.parent is not None:
            return load_version(self.attempt.context, self.parent)
        pretrained = Pretrained(self.attempt.settings.pretrained_dir)
        return Embedder.from_pretrained(recipe_of(self.attempt).network, pretrained)

    @cached_property
    def candidate(self) -> Embedder:
        return Embedder.from_bytes(self.attempt.store.get(self.attempt.artifacts["weights"]))

    @cached_property
    def maps(self) -> MapPair | None:
        if not self.attempt.job.plan or self.parent is None:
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
        job, rows = self.attempt.job, rows_to_measure(images)
        figures, of_parent, of_candidate, old, people = Evaluated(), None, None, None, None
        with_parent = parent_is_due or (
            self.parent is None and found.domain.name in UPDATE.request_of(job).sites
        )
        models = ([self.before] if with_parent else []) + ([self.candidate] if job.plan else [])
        vectors = embed_set_with_each(models, images, Runtime.detect(), progress)
        if with_parent:
            whole = vectors[0]
            if self.parent is not None:
                of_parent = measure(found, images, whole)
            else:
                figures.untrained[found.id], people = score_images(images, whole), score_people(images, whole)
            old = whole[rows]
        elif self.maps:
            old = self._parents_vectors(found.id, images.at(rows))
        if job.plan:
            new = vectors[-1]
            of_candidate = measure(found, images, new)
            figures.candidate[found.id], figures.intervals[found.id] = (
                of_candidate.scores,
                of_candidate.interval,
            )
            figures.confirmed_pairs[found.id] = of_candidate.confirmed_pairs
            figures.calibration[found.id] = calibrate_images(images, new, trained_on)
            if people := people or self._parents_people(found.id, of_parent):
                figures.gains[found.id] = change_interval(people, of_candidate.diagnosis.people)
            if self.maps and old is not None:
                some = images.at(rows)
                figures.maps[found.id] = MapScores(**asdict(measure_maps(self.maps, some, old, new[rows])))
                mapped = score_people(some, new[rows], self.maps.forward(old))
                figures.mapped_gains[found.id] = change_interval(score_people(some, old), mapped)
        with self.attempt.write() as (session, stage):
            _add_figures(stage.job, figures)
            if self.parent is not None and of_parent:
                keep_score(session, self.parent, found.id, of_parent)
            if of_candidate:
                keep_diagnosis(session, job.id, found.id, of_candidate)

    def measure_new_footage(self, found: EvaluationSet, progress: Progress) -> None:
        with open_evaluation_set(self.attempt.context, found.id) as images:
            if images is None:
                return
            old, new = embed_set_with_each([self.before, self.candidate], images, Runtime.detect(), progress)
        figures = Evaluated(
            new_footage={found.id: (score_images(images, old).map, score_images(images, new).map)},
            gains={found.id: change_interval(score_people(images, old), score_people(images, new))},
        )
        with self.attempt.write() as (_, stage):
            _add_figures(stage.job, figures)

    def _parents_vectors(self, set_id: str, images: ImageSet) -> Vectors:
        assert self.parent is not None, "maps lead from a parent"
        with self.attempt.db.read() as session:
            kept = kept_vectors(session, self.parent, set_id, (len(images), self.before.dimension))
        return embed_set(self.before, images, Runtime.detect()) if kept is None else kept

    def _parents_people(self, set_id: str, measured: Measured | None) -> list[Person] | None:
        if measured:
            return measured.diagnosis.people
        if self.parent is None:
            return None
        with self.attempt.db.read() as session:
            return people_by_set(session, self.parent, StoredDiagnosis.evaluation_set_id == set_id).get(
                set_id
            )

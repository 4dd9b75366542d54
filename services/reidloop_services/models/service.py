"""Reading model versions, their thresholds and their lineage."""

from dataclasses import asdict
from typing import IO

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.evaluation.calibration import USUAL_THRESHOLD, Calibration, pairs_needed
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE, Interval, shortened
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.core.objects import Installation
from reidloop_services.core.paging import Page, Paging
from reidloop_services.models.recipes import departures
from reidloop_services.models.schemas import GateDecision, IntervalView, Metrics, ModelView, Threshold
from reidloop_services.models.tables import STARTER, Score, Version, VersionDomain
from reidloop_services.sites.tables import EvaluationSet, Memory

LOOKS_BACK = 30


# What a version knows of its own scores. `galleries.thresholds.threshold_for` makes thresholds of that.


def calibration_of(version: Version) -> Calibration:
    """Every version has one. Where none is stored, it is the usual curve, which rests on no pairs."""
    if version.calibration:
        return Calibration(**version.calibration)
    # Earlier releases stored one threshold.
    return Calibration.through(USUAL_THRESHOLD if version.threshold is None else version.threshold)


def calibration_columns(measured: Calibration | None, continues: Version | None = None) -> Json:
    """What a new version stores. One that had no evaluation set borrows from the version it continues."""
    if measured:
        return {"threshold": measured.threshold(), "calibration": asdict(measured)}
    if continues:
        return {"threshold": continues.threshold, "calibration": continues.calibration, "threshold_pairs": 0}
    return {}


def thresholds_of(version: Version) -> list[Threshold]:
    """The most lenient first."""
    calibration, pairs = calibration_of(version), pairs_behind(version)
    is_single = version.threshold is not None and not version.calibration
    return [
        Threshold(
            false_match_rate=rate,
            threshold=calibration.threshold(rate),
            calibrated=pairs is None or pairs >= pairs_needed(rate),
        )
        for rate in ([FALSE_MATCH_RATE] if is_single else calibration.rates)
    ]


def pairs_behind(version: Version) -> int | None:
    """How many its thresholds rest on, at most: 0 if they are borrowed or assumed, and None if not known."""
    stored = version.threshold_pairs
    if not version.calibration:
        return 0 if version.threshold is None else stored
    is_few = stored is not None and stored < pairs_needed(FALSE_MATCH_RATE)
    return stored if is_few else calibration_of(version).pairs


def live_version(session: Session) -> Version | None:
    return session.scalar(select(Version).where(Version.live))


def live_number(session: Session) -> int | None:
    return session.scalar(select(Version.version).where(Version.live))


def lineage_head(session: Session) -> Version | None:
    """The version whose recipe and weights an update goes on from. The starter binds nobody."""
    return session.scalar(select(Version).where(Version.live, Version.version != STARTER))


def awaited_starter(session: Session) -> str | None:
    """Why the starter is not there yet, in an installation that is to get it."""
    return session.scalar(select(Installation.starter_note).where(~exists(Version)))


def why_no_model(session: Session) -> str:
    return f"No model is live yet. {awaited_starter(session) or 'Upload a site, and wait for its job.'}"


def require_live(session: Session) -> Version:
    if live := live_version(session):
        return live
    raise ConflictError("no_model", why_no_model(session))


def find_version(session: Session, number: int) -> Version:
    if version := session.get(Version, number):
        return version
    raise NotFoundError(
        "model_not_found", f"There is no version {number}. Check its number against the list of versions."
    )


def get_model(context: Context, number: int) -> ModelView:
    with context.db.read() as session:
        return _view(find_version(session, number))


def get_live_model(context: Context) -> ModelView:
    with context.db.read() as session:
        if live := live_version(session):
            return _view(live)
        raise NotFoundError("no_model", why_no_model(session))


def list_models(context: Context, paging: Paging) -> Page[ModelView]:
    scores = (
        selectinload(Version.scores).selectinload(Score.evaluation_set).selectinload(EvaluationSet.domain)
    )
    with context.db.read() as session:
        query = select(Version).options(selectinload(Version.domains), scores)
        versions, cursors = paging.fetch(session, query, Version.version, newest_first=True)
        return Page(items=[_view(version) for version in versions], **cursors)


def open_weights(context: Context, number: int) -> IO[bytes]:
    with context.db.read() as session:
        key = find_version(session, number).require_weights()
    return context.store.open(key)


def metrics_of(score: Score) -> Metrics:
    figures = {name: shortened(getattr(score, name)) for name in ("map", "rank1", "rank5", "rank10", "minp")}
    kind, one_camera = score.evaluation_set.kind, score.evaluation_set.single_camera
    return Metrics(
        **figures,
        note=kind if kind == "label-free" else "single-camera" if one_camera else None,
        kind=kind,
        evaluation_set=score.evaluation_set_id,
        evaluation_set_created_at=score.evaluation_set.created_at,
        interval=IntervalView.model_validate(Interval(**score.map_interval)) if score.map_interval else None,
        confirmed_pairs=score.confirmed_pairs,
    )


def _view(version: Version) -> ModelView:
    by_site: dict[str, list[Metrics]] = {entry.name: [] for entry in version.domains}
    for score in sorted(version.scores, key=lambda score: score.evaluation_set.created_at):
        by_site.setdefault(score.evaluation_set.domain.name, []).insert(0, metrics_of(score))
    gate = GateDecision(**version.gate)
    estimates = {one.domain: one.estimated_loss for one in gate.checks if one.estimated_loss is not None}
    footage = {one.domain: one.new_footage for one in gate.checks if one.new_footage}
    metrics = {
        site: own[0] if own else Metrics(note="not measurable", estimated_loss=estimates.get(site))
        for site, own in by_site.items()
    }
    for site, latest in metrics.items():
        latest.new_footage = footage.get(site)
    base, overrides = departures(version.recipe)
    return ModelView(
        version=version.version,
        parent=version.parent,
        live=version.live,
        fresh=version.fresh,
        domains=[entry.name for entry in version.domains],
        deleted_domains=[entry.name for entry in version.domains if entry.deleted],
        metrics=metrics,
        earlier_metrics={site: own[1:] for site, own in by_site.items() if own[1:]},
        threshold=calibration_of(version).threshold(),
        thresholds=thresholds_of(version),
        mapping=(version.mapping or {}) if version.maps_key else None,
        gate=gate,
        recipe=version.recipe,
        base_recipe=base,
        overrides=overrides,
        created_at=version.created_at,
        went_live_at=version.went_live_at,
        pruned_at=version.pruned_at,
    )


def current_memory_id(session: Session, domain_id: str, version: int | None = None) -> str | None:
    """That version's memory of the domain. Without one: the live version's, or else the newest version's."""
    query = select(Memory.id).join(VersionDomain).join(Version).where(Memory.domain_id == domain_id)
    if version is not None:
        query = query.where(Version.version == version)
    return session.scalar(query.order_by(Version.live.desc(), Version.version.desc()).limit(1))


# The versions that led to the live one. Held and rolled-back ones say nothing of what it forgot.


def live_lineage(context: Context) -> list[ModelView]:
    """Oldest first, among the LOOKS_BACK versions up to the live one. Empty if none is live."""
    with context.db.read() as session:
        wanted = live_number(session)
    lineage = []
    if wanted is not None:
        for model in list_models(context, Paging(LOOKS_BACK, cursor=str(wanted + 1))).items:
            if model.version == wanted:
                lineage.append(model)
                wanted = model.parent
    return lineage[::-1]

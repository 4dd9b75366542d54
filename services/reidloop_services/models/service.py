"""Reading model versions."""

from typing import IO

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.evaluation.metrics import Interval, shortened
from reidloop_services.context import Context
from reidloop_services.domains.tables import EvaluationSet, Memory
from reidloop_services.errors import ConflictError, NotFoundError
from reidloop_services.models.overrides import departures
from reidloop_services.models.schemas import IntervalView, Metrics, ModelView
from reidloop_services.models.tables import STARTER, Score, Version, VersionDomain
from reidloop_services.models.thresholds import calibration_of, thresholds_of
from reidloop_services.objects.tables import Installation
from reidloop_services.paging import Page, Paging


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
    )


def _view(version: Version) -> ModelView:
    by_site: dict[str, list[Metrics]] = {entry.name: [] for entry in version.domains}
    for score in sorted(version.scores, key=lambda score: score.evaluation_set.created_at):
        by_site.setdefault(score.evaluation_set.domain.name, []).insert(0, metrics_of(score))
    estimates = {
        one.get("domain"): one["estimated_loss"]
        for one in version.gate["checks"]
        if one.get("estimated_loss") is not None
    }
    base, overrides = departures(version.recipe)
    return ModelView(
        version=version.version,
        parent=version.parent,
        live=version.live,
        fresh=version.fresh,
        domains=[entry.name for entry in version.domains],
        deleted_domains=[entry.name for entry in version.domains if entry.deleted],
        metrics={
            site: own[0] if own else Metrics(note="not measurable", estimated_loss=estimates.get(site))
            for site, own in by_site.items()
        },
        earlier_metrics={site: own[1:] for site, own in by_site.items() if own[1:]},
        threshold=calibration_of(version).threshold(),
        thresholds=thresholds_of(version),
        mapping=(version.mapping or {}) if version.maps_key else None,
        gate=version.gate,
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

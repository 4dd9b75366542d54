"""Two versions side by side. Only scores on one evaluation set are ever compared."""

from reidloop_engine.evaluation.metrics import Person, change_interval, shortened
from reidloop_services.context import Context
from reidloop_services.models.overrides import REMOVED_FIELDS, recipe_fields
from reidloop_services.models.schemas import IntervalView, Metrics, ModelView
from reidloop_services.models.service import get_model
from reidloop_services.scoring.records import people_by_set
from reidloop_services.scoring.schemas import Comparison, RecipeDifference, SiteComparison

People = dict[str, list[Person]]  # by evaluation set


def sites_of(*models: ModelView) -> list[str]:
    """Without those that are deleted."""
    return [
        *dict.fromkeys(
            site
            for model in models
            for site in model.metrics
            if model.scores_on(site) or model.has_learned(site)
        )
    ]


def compare_versions(context: Context, first: int, second: int) -> Comparison:
    return compare(context, get_model(context, first), get_model(context, second))


def compare(context: Context, first: ModelView, second: ModelView) -> Comparison:
    left, right = (REMOVED_FIELDS | recipe_fields(model.recipe) for model in (first, second))
    with context.db.read() as session:
        people = people_by_set(session, first.version), people_by_set(session, second.version)
    return Comparison(
        first=first.version,
        second=second.version,
        sites=[_on_site(site, first, second, people) for site in sites_of(first, second)],
        recipe=[
            RecipeDifference(field=name, first=left.get(name), second=right.get(name))
            for name in left | right
            if left.get(name) != right.get(name)
        ],
    )


def _on_site(site: str, first: ModelView, second: ModelView, people: tuple[People, People]) -> SiteComparison:
    for after in second.scores_on(site):
        before = first.score_on(site, after.evaluation_set)
        if before and before.map is not None and after.map is not None:
            old, new = (own.get(str(after.evaluation_set)) for own in people)
            return SiteComparison(
                domain=site,
                first=before,
                second=after,
                change=shortened(after.map - before.map),
                interval=IntervalView.model_validate(change_interval(old, new)) if old and new else None,
            )
    before, after = (one.metrics.get(site, Metrics()) for one in (first, second))
    return SiteComparison(domain=site, first=before, second=after, change=None, interval=None)

"""The versions that led to the live one. Held and rolled-back ones say nothing of what it forgot."""

from reidloop_services.context import Context
from reidloop_services.models.schemas import ModelView
from reidloop_services.models.service import list_models, live_number
from reidloop_services.paging import Paging

LOOKS_BACK = 30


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

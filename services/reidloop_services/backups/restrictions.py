"""What else may change after a backup and must not be undone by its restore. It travels with the erasures."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

from reidloop_services.access.revocations import Revocation, list_revocations, revoke_again
from reidloop_services.backups import rows
from reidloop_services.backups.contents import is_left_out
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.domains.deadlines import choose_retentions, chosen_retentions, expire_evaluation_sets
from reidloop_services.galleries.removal import expire_gallery_items
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import options_by_id, put_gallery
from reidloop_services.people.upkeep import expire_people
from reidloop_services.privacy.features import places_by_id
from reidloop_services.privacy.schemas import ErasureView
from reidloop_services.schema import metadata


class Restrictions(BaseModel):
    as_of: AwareDatetime
    revoked_keys: list[Revocation]
    galleries: dict[str, GalleryOptions] = Field(description="By the gallery's id")
    counters: dict[str, Annotated[int, Field(ge=0, lt=2**63)]] = Field(
        description="The last id that each table gave out"
    )
    evaluation_retention_days: dict[str, Annotated[float, Field(ge=0, le=36500)]] = Field(
        {}, description="By the id of each site that has chosen a deadline"
    )
    evaluation_deadlines_removed: list[str] = Field([], description="The ids of the sites that have none")


def read_restrictions(context: Context) -> Restrictions:
    with context.db.read() as session:
        counters = rows.read_counters(session.connection(), metadata.sorted_tables)
        chosen = chosen_retentions(session)
        return Restrictions(
            as_of=now(),
            revoked_keys=list_revocations(session),
            galleries=options_by_id(session),
            counters={table: last for table, last in counters.items() if not is_left_out(table)},
            evaluation_retention_days={site: days for site, days in chosen.items() if days is not None},
            evaluation_deadlines_removed=[site for site, days in chosen.items() if days is None],
        )


def revoke_keys(context: Context, listed: Restrictions) -> list[str]:
    """Gives the names of those that the backup had in use."""
    with context.db.write() as session:
        return revoke_again(session, listed.revoked_keys)


def set_gallery_options(context: Context, listed: Restrictions, backed_up_at: datetime) -> list[str]:
    """Gives the galleries that changed. What has expired under the new options goes now."""
    if listed.as_of < backed_up_at:
        return []
    with context.db.read() as session:
        places, restored = places_by_id(session), options_by_id(session)
    changed = {
        places[id].name: listed.galleries[id]
        for id in restored
        if listed.galleries.get(id, restored[id]) != restored[id]
    }
    for name, options in changed.items():
        keep_images = options.keep_images and context.settings.keep_photographs
        put_gallery(context, name, options.model_copy(update={"keep_images": keep_images}))
    expire_gallery_items(context)
    expire_people(context)
    return sorted(changed)


def set_evaluation_deadlines(context: Context, listed: Restrictions | None, backed_up_at: datetime) -> None:
    """A set whose deadline has passed since the backup goes now."""
    if listed and listed.as_of >= backed_up_at:
        chosen = dict.fromkeys(listed.evaluation_deadlines_removed) | listed.evaluation_retention_days
        with context.db.write() as session:
            choose_retentions(session, chosen)
    expire_evaluation_sets(context)


def skip_used_ids(context: Context, listed: Restrictions | None, erasures: Sequence[ErasureView]) -> None:
    """A program may still hold an id that was given out after the backup. It must not name another item."""
    erased = max((one for entry in erasures for one in entry.item_ids or ()), default=0)
    with context.db.write() as session:
        connection, tables = session.connection(), metadata.sorted_tables
        known = (
            rows.read_counters(connection, tables),
            listed.counters if listed else {},
            {"gallery_items": erased},
        )
        last = {table.name: max(each.get(table.name, 0) for each in known) for table in tables}
        rows.set_counters(connection, tables, last)

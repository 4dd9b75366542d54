"""What each role may do."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from reidloop_services.core.errors import ForbiddenError

Role = Literal["admin", "trainer", "investigator", "search", "read-only", "device"]
ADMIN: tuple[Role, ...] = ("admin",)
TRAINERS: tuple[Role, ...] = ("admin", "trainer")
SEARCHERS: tuple[Role, ...] = ("admin", "investigator", "search")
VIEWERS: tuple[Role, ...] = ("admin", "trainer", "investigator")  # of what a gallery holds
READERS: tuple[Role, ...] = ("admin", "trainer", "read-only")
EVERYONE: tuple[Role, ...] = ("admin", "trainer", "investigator", "search", "read-only")  # but devices


class Effect(Enum):
    READS = auto()  # the audit log leaves it out, unless it is refused
    DISCLOSES = auto()
    CHANGES = auto()


class Action(NamedTuple):
    name: str
    roles: tuple[Role, ...]
    effect: Effect
    for_limited_keys: bool = False  # whether a key that is limited to galleries may do it, for those

    def previewed(self) -> "Action":
        """Asking what the action would do takes the same rights, and changes nothing."""
        return self._replace(effect=Effect.READS)


READ_MODELS = Action("read_models", EVERYONE, Effect.READS, for_limited_keys=True)
READ_GALLERIES = Action("read_galleries", EVERYONE, Effect.READS, for_limited_keys=True)
READ_JOBS = Action("read_jobs", READERS, Effect.READS, for_limited_keys=True)
READ_ERASURES = Action("read_erasures", READERS, Effect.READS, for_limited_keys=True)
READ_DOMAINS = Action("read_domains", READERS, Effect.READS)
READ_INVENTORY = Action("read_inventory", READERS, Effect.READS)
READ_METRICS = Action("read_metrics", READERS, Effect.READS)
SEARCH = Action("search", SEARCHERS, Effect.DISCLOSES, for_limited_keys=True)
EMBED = Action("embed", SEARCHERS, Effect.DISCLOSES, for_limited_keys=True)
DETECT = Action("detect", (*VIEWERS, "search"), Effect.DISCLOSES, for_limited_keys=True)
UPLOAD = Action("upload", TRAINERS, Effect.CHANGES)
BEGIN_TRANSFER = Action("begin_transfer", TRAINERS, Effect.CHANGES, for_limited_keys=True)
# The log has a transfer's beginning, which fixes its every byte, and its end.
SEND_PART = Action("send_part", TRAINERS, Effect.READS, for_limited_keys=True)
ABANDON_TRANSFER = Action("abandon_transfer", TRAINERS, Effect.CHANGES, for_limited_keys=True)
READ_TRANSFERS = Action("read_transfers", READERS, Effect.READS, for_limited_keys=True)
ANSWER_LINK = Action("answer_link", TRAINERS, Effect.CHANGES)
BRING_MODEL = Action("bring_model", TRAINERS, Effect.CHANGES)
EVALUATE = Action("evaluate", TRAINERS, Effect.CHANGES)
READ_QUERIES = Action("read_queries", TRAINERS, Effect.DISCLOSES)
PROMOTE = Action("promote", TRAINERS, Effect.CHANGES)
EXPORT = Action("export", TRAINERS, Effect.DISCLOSES)
EXPORT_LIVE = EXPORT._replace(roles=(*TRAINERS, "device"))
# No route needs it. A reply that may name people gets this entry, whatever its route's own action is.
READ_IDS = Action("read_ids", READERS, Effect.DISCLOSES, for_limited_keys=True)
READ_MEMORY = Action("read_memory", READERS, Effect.DISCLOSES)
VIEW_IMAGE = Action("view_image", TRAINERS, Effect.DISCLOSES)
VIEW_CROP = VIEW_IMAGE._replace(roles=VIEWERS, for_limited_keys=True)
READ_ITEMS = Action("read_items", VIEWERS, Effect.DISCLOSES, for_limited_keys=True)
READ_PEOPLE = READ_ITEMS._replace(name="read_people")
MERGE_PEOPLE = Action("merge_people", TRAINERS, Effect.CHANGES, for_limited_keys=True)
SPLIT_PERSON = MERGE_PEOPLE._replace(name="split_person")
REGROUP_PEOPLE = MERGE_PEOPLE._replace(name="regroup_people")
ENROL = Action("enrol", TRAINERS, Effect.CHANGES, for_limited_keys=True)
RELABEL = Action("relabel", TRAINERS, Effect.CHANGES, for_limited_keys=True)
EXPORT_VECTORS = Action("export_vectors", ADMIN, Effect.DISCLOSES, for_limited_keys=True)
CANCEL_JOB = Action("cancel_job", TRAINERS, Effect.CHANGES, for_limited_keys=True)
RETRY_JOB = Action("retry_job", TRAINERS, Effect.CHANGES, for_limited_keys=True)
SET_GALLERY = Action("set_gallery", ADMIN, Effect.CHANGES, for_limited_keys=True)  # its options delete data
SET_DOMAIN = Action("set_domain", ADMIN, Effect.CHANGES)  # so does its deadline
FIND_CANDIDATES = Action("find_candidates", ADMIN, Effect.DISCLOSES, for_limited_keys=True)
ERASE = Action("erase", ADMIN, Effect.CHANGES, for_limited_keys=True)
# An id can be guessed from its digest.
READ_DIGESTS = READ_ERASURES._replace(roles=ADMIN)
PRUNE = Action("prune", ADMIN, Effect.CHANGES)
READ_AUDIT = Action("read_audit", ADMIN, Effect.READS)
EXPORT_AUDIT = Action("export_audit", ADMIN, Effect.DISCLOSES)
READ_KEYS = Action("read_keys", ADMIN, Effect.READS)
CREATE_KEY = Action("create_key", ADMIN, Effect.CHANGES)
REVOKE_KEY = Action("revoke_key", ADMIN, Effect.CHANGES)
READ_WEBHOOKS = Action("read_webhooks", ADMIN, Effect.READS)
CREATE_WEBHOOK = Action("create_webhook", ADMIN, Effect.CHANGES)
RENEW_WEBHOOK = Action("renew_webhook", ADMIN, Effect.CHANGES)
SEND_WEBHOOK = Action("send_webhook", ADMIN, Effect.CHANGES)
DELETE_WEBHOOK = Action("delete_webhook", ADMIN, Effect.CHANGES)
CREATE_LINK = Action("create_link", EVERYONE, Effect.CHANGES, for_limited_keys=True)
SIGN_IN = Action("sign_in", EVERYONE, Effect.DISCLOSES, for_limited_keys=True)
SIGN_OUT = Action("sign_out", EVERYONE, Effect.CHANGES, for_limited_keys=True)


@dataclass(frozen=True)
class Caller:
    key_id: int | None
    name: str
    role: Role
    galleries: tuple[str, ...] | None = None  # None for no limit

    def may(self, action: Action) -> bool:
        return self.role in action.roles and (action.for_limited_keys or self.galleries is None)

    def require(self, action: Action) -> None:
        if self.role not in action.roles:
            raise ForbiddenError(
                "forbidden",
                f"This key has the role {self.role}, and the request needs {' or '.join(action.roles)}. "
                "Ask an admin for such a key.",
            )
        if not action.for_limited_keys:
            self.require_gallery(None)

    def require_gallery(self, name: str | None) -> None:
        """None stands for whatever belongs to no gallery."""
        if self.galleries is not None and name not in self.galleries:
            raise ForbiddenError(
                "forbidden",
                f"This key is limited to the galleries {', '.join(map(repr, self.galleries))}. "
                "Ask an admin for a wider one.",
            )


SETTINGS_ADMIN = Caller(None, "admin", "admin")

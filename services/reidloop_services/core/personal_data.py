"""How a feature declares what it stores about people: it writes a subclass of PersonalData."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy.orm import InstrumentedAttribute, Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, Json
from reidloop_services.core.settings import Settings

KeyColumn = InstrumentedAttribute[Any]
PlaceKind = Literal["domain", "gallery"]


class Place(NamedTuple):
    """A site or a gallery."""

    kind: PlaceKind
    id: str
    name: str

    @property
    def named(self) -> Json:
        """As requests and jobs name it."""
        return {self.kind: self.name}


class Kind(NamedTuple):
    """A line of the inventory."""

    name: str
    why: str
    until: str


class Held(NamedTuple):
    kind: Kind
    place_id: str | None = None
    key: str | None = None
    deadline: datetime | None = None
    amount: int = 1


class Picture(NamedTuple):
    """A stored image, to compare with a photo of someone."""

    person_id: str
    track: str = ""
    camera: str = ""
    content: bytes = b""
    memory_item_id: int | None = None
    model_labelled: bool = False


@dataclass
class Erasing:
    """An erasure or a deletion, on its way through the features in the transaction that accepts it."""

    place: Place
    people: set[str] = field(default_factory=set)  # in their clean spelling
    tracks: set[str] = field(
        default_factory=set
    )  # as UPLOAD_ID/KEY; a linked person's other tracks join them
    item_ids: set[int] = field(default_factory=set)  # those that are neither held nor learned drop out
    videos: bool | None = None  # whether those that are not yet cut go; by default, if tracks do
    grouped_people: set[int] = field(default_factory=set)  # a gallery's; their items join `item_ids`
    learned_items: set[int] = field(default_factory=set)  # a site has them, even if they have expired
    linked_items: set[int] = field(default_factory=set)  # those of `item_ids` that only the model chose
    unknown_grouped: set[int] = field(default_factory=set)  # those of `grouped_people` that name nobody
    left_items: dict[int, int] = field(default_factory=dict)  # grouped with erased ones; each one's person
    is_replay: bool = False  # after a restore, when `item_ids` already has all that went the first time
    found: set[str] = field(default_factory=set)  # the people and tracks that some row knew
    unread: bool = False  # whether an object may hold more of them than the rows know
    removed: Counter[str] = field(default_factory=Counter)  # the receipt's counts
    changed: set[str] = field(default_factory=set)  # ids of the rows that lost someone, for later features
    restarted: set[str] = field(default_factory=set)  # jobs
    notes: list[str] = field(default_factory=list)  # on what is not removed
    onward: list["Erasing"] = field(default_factory=list)  # from the sites that learned a gallery's items

    def tracks_of(self, upload_id: str) -> set[str]:
        """Their keys."""
        return {one.partition("/")[2] for one in self.tracks if one.startswith(f"{upload_id}/")}


class PersonalData:
    backed_up: tuple[type[Base], ...] = ()  # with the objects that their rows name
    left_out: tuple[type[Base] | KeyColumn, ...] = ()  # of backups; a column is saved as null
    objects: tuple[KeyColumn, ...] = ()  # an object that none of these names is deleted as an orphan
    kinds: tuple[Kind, ...] = ()
    expiries: tuple[Callable[[Context], None], ...] = ()  # the sweeper calls them
    erased_from: tuple[PlaceKind, ...] = ()  # the methods that take a place are called for these

    def places(self, session: Session) -> Iterable[Place]:
        """Those that it owns."""
        return ()

    def held(self, session: Session, settings: Settings) -> Iterable[Held]:
        """All that it has of its `kinds`, each object among it."""
        return ()

    def known_ids(self, session: Session, place: Place) -> Iterable[str]:
        """The person ids and tracks in its rows, which an erasure's digest may stand for."""
        return ()

    def pictures(self, context: Context, place: Place, unseen: Counter[str]) -> Iterable[Picture]:
        """It counts what it cannot look into under the name of that field of `Candidates`."""
        return ()

    def may_hold(self, session: Session, place: Place, since_job: int) -> bool:
        """Whether an object that came after that job may hold people whom no row lists."""
        return False

    def erase(self, session: Session, erasing: Erasing) -> None:
        """Take them out of the rows, and discard the objects that are theirs alone."""

    def rewrite(self, attempt: Any, place_id: str, erasure_id: int) -> None:
        """In the erase stage's Attempt: take the erased out of objects that hold several people."""

    def delete(self, session: Session, erasing: Erasing) -> None:
        """The whole place goes."""

    def for_backup(self, table: str, row: Json) -> Json:
        """The row may be of an older schema."""
        return row

    def restored(self, session: Session, failed_jobs: list[str]) -> None:
        """Do without what the backup left out. Those jobs needed it."""

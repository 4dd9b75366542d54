from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData
from reidloop_services.settings import Settings
from reidloop_services.transfers.removal import expire_transfers, remove_transfers
from reidloop_services.transfers.tables import Transfer, TransferPart

PARTS = Kind(
    "transfer_parts",
    "Pieces of archives that are still being sent",
    "The transfer ends or expires, or anyone is erased from its site or gallery",
)


class Transfers(PersonalData):
    left_out = (Transfer, TransferPart)  # raw footage
    objects = (TransferPart.key,)
    kinds = (PARTS,)
    expiries = (expire_transfers,)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        parts = session.execute(select(TransferPart.key, Transfer.expires_at).join(Transfer))
        return (Held(PARTS, None, key, deadline) for key, deadline in parts if key)

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people or erasing.tracks or erasing.videos:  # nobody can tell whom half an archive shows
            self.delete(session, erasing)

    def delete(self, session: Session, erasing: Erasing) -> None:
        if count := remove_transfers(session, getattr(Transfer, erasing.place.kind) == erasing.place.name):
            erasing.removed["unfinished_transfers"] = count

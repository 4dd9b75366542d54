"""What every use case works with."""

from collections.abc import Callable
from dataclasses import dataclass

from reidloop_services.core.db.database import Database
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.folder import FolderStore
from reidloop_services.core.storage.s3 import S3Store
from reidloop_services.core.storage.store import Store

Send = Callable[[str, int], None]  # tells a queue that a stage is ready


@dataclass(frozen=True)
class Context:
    settings: Settings
    db: Database
    store: Store
    send: Send

    @classmethod
    def open(cls, settings: Settings, send: Send) -> "Context":
        store = S3Store(settings) if settings.s3_endpoint else FolderStore(settings.make_home() / "objects")
        return cls(settings, Database(settings), store, send)

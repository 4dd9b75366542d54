"""The client: one method for each route, gathered from a module for each subject."""

from typing import Self

from reidloop.access import AccessMethods, AuditFilters
from reidloop.connection import Connection
from reidloop.fields import Image, Location
from reidloop.galleries import GalleryMethods, VectorMethods
from reidloop.jobs import JobMethods
from reidloop.models import ModelMethods, ScoringMethods
from reidloop.people import PeopleMethods
from reidloop.privacy import ErasureMethods
from reidloop.sites import SiteMethods
from reidloop.uploads import UpdateOptions
from reidloop.webhooks import WebhookMethods

__all__ = ["AuditFilters", "Client", "Image", "Location", "UpdateOptions"]


class Client(
    SiteMethods,
    JobMethods,
    ModelMethods,
    ScoringMethods,
    GalleryMethods,
    VectorMethods,
    PeopleMethods,
    ErasureMethods,
    AccessMethods,
    WebhookMethods,
):
    """`url` and `api_key` default to REIDLOOP_URL and REIDLOOP_API_KEY, and then to the local service's."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, timeout: float = 300) -> None:
        self._api = Connection(url, api_key, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.http.close()

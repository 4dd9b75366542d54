"""The connection to S3: who we are, and how long we wait."""

from datetime import datetime
from typing import Any, Self

import urllib3
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider, Provider, StaticProvider
from minio.datatypes import Upload
from minio.error import MinioException
from urllib3.exceptions import HTTPError, ReadTimeoutError

from reidloop_services.budgets import current_budget, waiting_for
from reidloop_services.settings import Settings

CONNECT_SECONDS = 5


class S3Client(Minio):
    """The library keeps its calls on unfinished uploads to itself and its subclasses."""

    def __init__(self, settings: Settings) -> None:
        assert settings.s3_endpoint
        # For every method: S3 deletes, and begins and ends an upload in parts, by POST.
        retries = _Retry(
            3,
            backoff_factor=0.2,
            status_forcelist=[429, 500, 502, 503, 504],
            allowed_methods=None,
            respect_retry_after_header=False,
        )
        super().__init__(
            settings.s3_endpoint,
            credentials=_credentials(settings),
            secure=settings.s3_secure,
            region=settings.s3_region,
            http_client=_Connections(maxsize=16, retries=retries),
        )

    def unfinished_uploads(self, bucket: str) -> list[Upload]:
        """The first thousand."""
        return self._list_multipart_uploads(bucket).uploads

    def grew_since(self, bucket: str, upload: Upload, moment: datetime) -> bool:
        if upload.initiated_time and upload.initiated_time > moment:
            return True
        after = None
        while True:
            page = self._list_parts(bucket, upload.object_name, str(upload.upload_id), None, after)
            if any(part.last_modified and part.last_modified > moment for part in page.parts):
                return True
            if not page.is_truncated:  # MinIO can crash if it is asked for the parts after the last
                return False
            after = str(page.parts[-1].part_number)

    def abort_upload(self, bucket: str, key: str, upload_id: str) -> None:
        self._abort_multipart_upload(bucket, key, upload_id)


class _Connections(urllib3.PoolManager):
    """The client's own default waits five minutes for a connection, six times over."""

    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> Any:  # type: ignore[override]
        with waiting_for("the object store") as budget:
            seconds = budget.wait_seconds
            options["timeout"] = urllib3.Timeout(connect=min(seconds, CONNECT_SECONDS), read=seconds)
            return super().urlopen(method, url, redirect, **options)


class _Retry(urllib3.Retry):
    def increment(self, *arguments: Any, **options: Any) -> Self:
        """A request has spent all its patience on one silence."""
        if isinstance(error := options.get("error"), ReadTimeoutError) and current_budget().is_request:
            raise error
        return super().increment(*arguments, **options)


def _credentials(settings: Settings) -> Provider:
    if settings.s3_credentials == "role":
        # With no retries, since urllib3 would log each one's address, which holds the identity token.
        return _Role(custom_endpoint=settings.s3_role_endpoint, http_client=_Connections(retries=False))
    assert settings.s3_access_key
    assert settings.s3_secret_key
    token = settings.s3_session_token and settings.s3_session_token.get_secret_value()
    return StaticProvider(settings.s3_access_key, settings.s3_secret_key.get_secret_value(), token or None)


class _Role(IamAwsProvider):
    """A web identity, a container's role or the instance's, renewed as it expires."""

    def retrieve(self) -> Credentials:
        try:
            return super().retrieve()
        except (ValueError, KeyError, OSError, HTTPError) as error:
            cause = " ".join(word.partition("?")[0] for word in str(error).split())  # without the token
            raise MinioException(f"The role gave no credentials: {cause}") from None

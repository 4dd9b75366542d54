"""The object store on an S3 bucket, with its credentials and its timeouts."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, BinaryIO, Self, cast

import urllib3
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider, Provider, StaticProvider
from minio.datatypes import Object, Upload
from minio.deleteobjects import DeleteObject
from minio.error import MinioException, S3Error
from urllib3.exceptions import HTTPError, ReadTimeoutError

from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.keys import TOP_LEVEL
from reidloop_services.core.storage.store import MissingObjectError, RefusedDeletionError, Store, StoredObject
from reidloop_services.core.timeouts import current_budget, waiting_for

CONNECT_SECONDS = 5

PART_BYTES = 16 * 2**20
PASSING_FAULTS = ("InternalError", "ServiceUnavailable", "SlowDown")
MOST_PARTS = 10_000
MOST_PART_BYTES = 5 * 2**30
POLICY = "deploy/s3-policy.json"
VERSION_PROBE = "versioning"  # an empty object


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


class S3Store(Store):
    def __init__(self, settings: Settings) -> None:
        self.bucket = settings.s3_bucket
        needed = settings.max_upload_bytes // MOST_PARTS + 1
        self.part_bytes = min(max(PART_BYTES, needed), MOST_PART_BYTES)
        self.client = S3Client(settings)
        self._gave_a_version = False

    def prepare(self) -> None:
        try:
            if not self.client.bucket_exists(self.bucket):
                self.client.make_bucket(self.bucket)
        except S3Error as error:
            if error.code == "AccessDenied":
                raise UnavailableError(
                    "store_refuses",
                    f"The store refuses access to the bucket {self.bucket}. Create it, and grant the rights "
                    f"in {POLICY}. A start needs s3:ListBucket, and s3:GetBucketLocation unless "
                    "REIDLOOP_S3_REGION is set.",
                ) from error
            if error.code != "BucketAlreadyOwnedByYou":  # another process was quicker
                raise

    def ping(self) -> None:
        if not self.client.bucket_exists(self.bucket):
            raise UnavailableError("bucket_missing", f"The bucket {self.bucket} is gone.")

    def put(self, key: str, content: IO[bytes]) -> None:
        # Parallel uploads would queue parts in memory.
        stream = cast(BinaryIO, content)
        written = self.client.put_object(
            self.bucket, key, stream, -1, part_size=self.part_bytes, num_parallel_uploads=1
        )
        # S3 can fail to join the parts after it has sent 200. The client takes that error for a result.
        if not written.etag:
            raise MinioException(f"The store did not confirm that it holds {key}.")

    def open(self, key: str) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        self._download(key, file)
        file.seek(0)
        return file

    def get(self, key: str) -> bytes:
        buffer = io.BytesIO()
        self._download(key, buffer)
        return buffer.getvalue()

    def _download(self, key: str, target: IO[bytes]) -> None:
        try:
            response = self.client.get_object(self.bucket, key)
        except S3Error as error:
            if error.code == "NoSuchKey":
                raise MissingObjectError(key) from None
            raise
        try:
            shutil.copyfileobj(response, target)
        finally:
            response.close()
            response.release_conn()

    def list(self, prefix: str) -> Iterator[StoredObject]:
        for found in self.client.list_objects(self.bucket, prefix, recursive=True):
            yield StoredObject(str(found.object_name), found.size or 0)

    def delete(self, keys: Iterable[str]) -> None:
        if self._keeps_versions():  # where a plain deletion only hides the object
            versions = (found for key in keys for found in self._versions(key) if found.object_name == key)
            self._remove_versions(versions)
        else:
            self._remove(map(DeleteObject, keys))

    def forget_old_versions(self) -> bool:
        if keeps_versions := self._keeps_versions():
            versions = (found for prefix in TOP_LEVEL for found in self._versions(prefix))
            self._remove_versions(one for one in versions if one.is_delete_marker or one.is_latest != "true")
        return keeps_versions is not None

    def _keeps_versions(self) -> bool | None:
        """Asked each time, since it can be turned on at any moment. Suspended, it keeps the old ones."""
        try:
            return self.client.get_bucket_versioning(self.bucket).status is not None
        except S3Error as error:
            if error.code in ("AccessDenied", "NotImplemented", "MethodNotAllowed"):
                return self._gives_versions() or None
            raise

    def _versions(self, prefix: str) -> Iterator[Object]:
        yield from self.client.list_objects(self.bucket, prefix, recursive=True, include_version=True)

    def _remove_versions(self, versions: Iterable[Object]) -> None:
        # Markers go last, or what they hide would come back meanwhile.
        ordered = sorted(versions, key=lambda found: found.is_delete_marker)
        self._remove(DeleteObject(str(found.object_name), found.version_id) for found in ordered)

    def _remove(self, objects: Iterable[DeleteObject]) -> None:
        # S3 answers 200, and lists what it did not delete. Nothing is sent until that list is read.
        errors = [*self.client.remove_objects(self.bucket, objects)]
        for error in errors:
            if error.code in PASSING_FAULTS or not error.name:
                raise MinioException(f"The store failed to delete {error.name}: {error.message}")
        if errors:
            raise RefusedDeletionError({str(error.name): error.message or error.code for error in errors})

    def _gives_versions(self) -> bool:
        """A bucket that will not say shows it by what it gives an object. It can never be turned off."""
        if not self._gave_a_version:
            with suppress(MinioException):  # a full store must still delete
                written = self.client.put_object(self.bucket, VERSION_PROBE, io.BytesIO(), 0)
                self._gave_a_version = written.version_id not in (None, "null")
        return self._gave_a_version

    def abort_idle_uploads(self, since: datetime) -> None:
        for upload in self.client.unfinished_uploads(self.bucket):
            with _unless_ended():
                is_ours = upload.object_name.startswith(TOP_LEVEL)
                if is_ours and not self.client.grew_since(self.bucket, upload, since):
                    self.client.abort_upload(self.bucket, upload.object_name, str(upload.upload_id))

    def missing_rights(self) -> Sequence[str]:
        bucket, nothing = self.bucket, f"{TOP_LEVEL[0]}nothing"
        tries: dict[str, Callable[[], object]] = {
            "s3:GetBucketVersioning": lambda: self.client.get_bucket_versioning(bucket),
            "s3:ListBucketVersions": lambda: next(self._versions(nothing), None),
            "s3:ListBucketMultipartUploads": lambda: self.client.unfinished_uploads(bucket),
            "s3:AbortMultipartUpload": lambda: self.client.abort_upload(bucket, nothing, "none"),
        }
        return [right for right, attempt in tries.items() if _is_denied(attempt)]


@contextmanager
def _unless_ended() -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        if error.code != "NoSuchUpload":
            raise


def _is_denied(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except S3Error as error:
        return error.code == "AccessDenied"
    return False

"""Objects in an S3 bucket."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, BinaryIO, cast

import urllib3
from minio import Minio
from minio.datatypes import Object
from minio.deleteobjects import DeleteObject
from minio.error import MinioException, S3Error

from reidloop_services.errors import UnavailableError
from reidloop_services.settings import Settings
from reidloop_services.storage.keys import TOP_LEVEL
from reidloop_services.storage.store import MissingObjectError, Store, StoredObject

PART_BYTES = 16 * 2**20
MOST_PARTS = 10_000
MOST_PART_BYTES = 5 * 2**30


class RefusedDeletionError(MinioException, OSError):
    """S3 answers 200, and lists what it did not delete."""


class S3Store(Store):
    def __init__(self, settings: Settings) -> None:
        assert settings.s3_endpoint
        assert settings.s3_secret_key
        self.bucket = settings.s3_bucket
        needed = settings.max_upload_bytes // MOST_PARTS + 1
        self.part_bytes = min(max(PART_BYTES, needed), MOST_PART_BYTES)
        self.client = Minio(
            settings.s3_endpoint,
            access_key=settings.s3_access_key,
            secret_key=settings.s3_secret_key.get_secret_value(),
            secure=settings.s3_secure,
            region=settings.s3_region,
            # The client's own default waits five minutes for a connection, six times over.
            http_client=urllib3.PoolManager(
                timeout=urllib3.Timeout(connect=5, read=120),
                maxsize=16,
                # For every method: S3 deletes, and begins and ends an upload in parts, by POST.
                retries=urllib3.Retry(
                    3, backoff_factor=0.2, status_forcelist=[429, 500, 502, 503, 504], allowed_methods=None
                ),
            ),
        )

    def prepare(self) -> None:
        try:
            if not self.client.bucket_exists(self.bucket):
                self.client.make_bucket(self.bucket)
        except S3Error as error:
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
                return None
            raise

    def _versions(self, prefix: str) -> Iterator[Object]:
        yield from self.client.list_objects(self.bucket, prefix, recursive=True, include_version=True)

    def _remove_versions(self, versions: Iterable[Object]) -> None:
        # Markers go last, or what they hide would come back meanwhile.
        ordered = sorted(versions, key=lambda found: found.is_delete_marker)
        self._remove(DeleteObject(str(found.object_name), found.version_id) for found in ordered)

    def _remove(self, objects: Iterable[DeleteObject]) -> None:
        # The call is lazy: nothing is deleted until its errors are read.
        if errors := [*self.client.remove_objects(self.bucket, objects)]:
            raise RefusedDeletionError(f"The store refused to delete {errors[0].name}: {errors[0].message}")

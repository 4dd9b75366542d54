"""Downloading a file from the model hub, and telling its passing faults from the lasting ones."""

import errno
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import certifi
import huggingface_hub  # It loads each of its names at the first use, which most processes never make.

from reidloop_engine.errors import HubOutageError, WeightsError

PASSING_REFUSALS = (408, 429)
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


def cached(repository: str, file: str, revision: str | None) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
    return Path(found) if isinstance(found, str) else None


def download(repository: str, file: str, revision: str | None, remedy: str) -> Path:
    """A file that is in the hub's cache costs no request."""
    try:
        if found := cached(repository, file, revision):
            return found
        with _trusting_public_authorities():
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the hub's client lets through those of each transport that it uses
        causes = list(_causes(error))
        lasting = next(filter(_lasts, causes), None)
        reason = " ".join(str(lasting or causes[-1]).split())[:300]
        kind = WeightsError if lasting else HubOutageError
        raise kind(f"{repository} could not be downloaded ({reason}). {remedy}") from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _lasts(error: BaseException) -> bool:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    if isinstance(error, HfHubHTTPError):
        return error.response.status_code < 500 and error.response.status_code not in PASSING_REFUSALS
    if isinstance(error, OfflineModeIsEnabled | HFValidationError | ssl.SSLCertVerificationError):
        return True
    return isinstance(error, OSError) and error.errno in DISK_FAULTS


@contextmanager
def _trusting_public_authorities() -> Iterator[None]:
    """SSL_CERT_FILE replaces them, though it is usually set for the object store alone.

    Only the variable reaches both of the hub's transports, of which one is not written in Python.
    """
    if not (private := os.environ.get("SSL_CERT_FILE")):
        yield
        return
    files = map(Path, (private, certifi.where(), ssl.get_default_verify_paths().openssl_cafile))
    with tempfile.NamedTemporaryFile(suffix=".pem") as joined:
        joined.write(b"\n".join(file.read_bytes() for file in files if file.is_file()))
        joined.flush()
        os.environ["SSL_CERT_FILE"] = joined.name
        huggingface_hub.close_session()  # an open one has read the variable already
        try:
            yield
        finally:
            os.environ["SSL_CERT_FILE"] = private
            huggingface_hub.close_session()

"""The documented rights, temporary keys and roles, against a real MinIO."""

import io
import json
import os
import secrets
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from minio import Minio, MinioAdmin
from minio.credentials import AssumeRoleProvider, StaticProvider
from minio.error import MinioException
from minio.versioningconfig import VersioningConfig

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import TooLargeError, UnavailableError
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.s3 import PART_BYTES, POLICY, S3Store
from reidloop_services.core.storage.store import RefusedDeletionError, open_chunks

DOCUMENT = (Path(__file__).parents[2] / POLICY).read_text()


class Bucket:
    """A new one, and a user who has the shipped policy for it, less some rights."""

    def __init__(self, servers, *without, versioned=False):
        self.name, self.secret, self.endpoint = (
            secrets.token_hex(6),
            secrets.token_hex(9),
            servers.s3_endpoint,
        )
        self.owner = Minio(self.endpoint, "reidloop", servers.secret, secure=False)
        self.owner.make_bucket(self.name)
        if versioned:
            self.owner.set_bucket_versioning(self.name, VersioningConfig("Enabled"))
        policy = json.loads(DOCUMENT.replace(":::reidloop", f":::{self.name}"))
        for statement in policy["Statement"]:
            statement["Action"] = [right for right in statement["Action"] if right not in without]
        if without:  # MinIO, unlike AWS, lets the right to delete objects cover their versions
            resources = [one for statement in policy["Statement"] for one in statement["Resource"]]
            policy["Statement"].append({"Effect": "Deny", "Action": without, "Resource": resources})
        root = StaticProvider("reidloop", servers.secret)
        admin = MinioAdmin(endpoint=self.endpoint, credentials=root, secure=False)
        admin.policy_add(self.name, policy=policy)
        admin.user_add(self.name, self.secret)
        admin.policy_set(self.name, user=self.name)

    def store(self, **settings):
        keys = {"s3_access_key": self.name, "s3_secret_key": self.secret}
        place = {"s3_endpoint": self.endpoint, "s3_bucket": self.name, "s3_secure": False}
        return S3Store(Settings(**place, **settings or keys))

    def temporary_keys(self):
        return AssumeRoleProvider(
            sts_endpoint=f"http://{self.endpoint}", access_key=self.name, secret_key=self.secret
        ).retrieve()

    def versions(self):
        found = self.owner.list_objects(self.name, "domains/", recursive=True, include_version=True)
        return [one.object_name for one in found]

    def uploads(self):
        """With no prefix, MinIO lists those of every bucket."""

        def listed(prefix=None):
            uploads = self.owner._list_multipart_uploads(self.name, prefix=prefix).uploads
            return [one.object_name for one in uploads]

        return [name for name in listed() if listed(name)]


def test_the_shipped_policy_is_enough_to_lose_all_footage_from_a_versioned_bucket(servers):
    bucket = Bucket(servers, versioned=True)
    store = bucket.store()
    store.prepare()
    store.ping()
    assert store.missing_rights() == []
    store.put("domains/large", io.BytesIO(bytes(PART_BYTES + 1)))
    for content in (b"first", b"second"):
        store.put_bytes("domains/twice", content)
    assert store.get("domains/twice") == b"second"
    with pytest.raises(TooLargeError):
        store.put("domains/broken", open_chunks(iter([bytes(PART_BYTES + 2**20)] * 2), limit=2 * PART_BYTES))
    store.delete([found.key for found in store.list("domains/")])
    assert store.forget_old_versions()
    assert bucket.versions() == bucket.uploads() == []


def test_the_parts_of_a_killed_writer_are_aborted_once_they_stop_growing(servers):
    bucket = Bucket(servers)
    ids = {key: bucket.owner._create_multipart_upload(bucket.name, key, {}) for key in ("domains/a", "other")}
    begun = now()
    threading.Event().wait(0.02)  # the store's times are coarse
    bucket.owner._upload_part(bucket.name, "domains/a", b"footage", None, ids["domains/a"], 1)
    bucket.store().abort_idle_uploads(begun)
    assert sorted(bucket.uploads()) == ["domains/a", "other"]
    bucket.store().abort_idle_uploads(now() + timedelta(seconds=1))
    assert bucket.uploads() == ["other"]


def test_missing_rights_are_named_and_hidden_footage_is_never_taken_for_deleted(servers):
    rights = ["s3:GetBucketVersioning", "s3:AbortMultipartUpload"]
    bucket = Bucket(servers, *rights, "s3:GetBucketLocation", "s3:DeleteObjectVersion", versioned=True)
    with pytest.raises(UnavailableError, match="s3:GetBucketLocation"):
        bucket.store().prepare()
    store = bucket.store(s3_access_key=bucket.name, s3_secret_key=bucket.secret, s3_region="us-east-1")
    assert store.missing_rights() == rights
    store.put_bytes("domains/a", b"footage")
    with pytest.raises(RefusedDeletionError, match="Access Denied"):
        store.delete(["domains/a"])
    assert bucket.versions() == ["domains/a"]


def test_old_versions_go_even_where_the_bucket_may_not_say_that_it_keeps_them(servers):
    bucket = Bucket(servers, "s3:GetBucketVersioning", versioned=True)
    bucket.store().put_bytes("domains/a", b"footage")
    bucket.store().delete(["domains/a"])
    assert bucket.versions() == []


def test_a_session_token_is_sent(servers):
    bucket = Bucket(servers)
    given = bucket.temporary_keys()
    keys = {"s3_access_key": given.access_key, "s3_secret_key": given.secret_key}
    bucket.store(**keys, s3_session_token=given.session_token).put_bytes("domains/a", b"")
    assert bucket.versions() == ["domains/a"]
    with pytest.raises(MinioException):
        bucket.store(**keys).put_bytes("domains/b", b"")


@pytest.fixture
def role(servers, monkeypatch):
    """A stand-in on loopback for AWS's token service and an instance's metadata. Its keys are real."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    bucket, asked = Bucket(servers), []
    keys = bucket.temporary_keys()
    fields = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key}
    fields["Expiration"] = f"{now():%Y-%m-%dT%H:%M:%S}Z"  # so that each use renews them

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            asked.append(self.path)
            body = (
                json.dumps(fields | {"Token": keys.session_token}) if self.path.endswith("/role") else "role"
            )
            if self.command == "POST":
                tags = (fields | {"SessionToken": keys.session_token}).items()
                body = "".join(f"<{name}>{value}</{name}>" for name, value in tags)
                for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "Response"):
                    body = f"<{name}>{body}</{name}>"
            self.send_response(403 if "revoked" in self.path else 200)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_POST = reply

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield lambda: bucket.store(s3_credentials="role", s3_role_endpoint=url), asked
        server.shutdown()


def test_an_instances_role_is_used_only_if_it_is_asked_for(role):
    open_store, asked = role
    with pytest.raises(ValueError, match="REIDLOOP_S3_CREDENTIALS=role"):
        Settings(s3_endpoint="unused")
    open_store().ping()
    assert asked[-1] == "/latest/meta-data/iam/security-credentials/role"


def test_a_web_identity_is_read_anew_and_stays_out_of_messages(role, tmp_path, monkeypatch):
    (open_store, asked), token = role, tmp_path / "token"
    token.write_text("first-token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    store = open_store()
    store.ping()
    assert "WebIdentityToken=first-token" in asked[-1]
    token.write_text("revoked-token")
    with pytest.raises(MinioException, match=r"The role gave no credentials.*403") as refusal:
        store.ping()
    assert "revoked-token" not in str(refusal.value)

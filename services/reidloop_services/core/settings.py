"""The `REIDLOOP_*` variables."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from reidloop_engine.video.detector_files import DEFAULT_DETECTOR, DEFAULT_MEGAPIXELS, DetectorChoice
from reidloop_services.core.errors import InvalidError

DEFAULT_PORTS = {"https": 443, "http": 80}
URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>[/?][!-~]*)?",
    re.ASCII | re.IGNORECASE,
)

ServingRuntime = Literal["auto", "torch", "onnx", "onnx-int8"]


# The hosts that the service may call. The grammar is narrow, so that no parser can find another host.


def origin_of(url: str) -> str | None:
    """Its scheme, host and port in one spelling, or None if it is no plain URL."""
    if not (parts := URL.fullmatch(url)):
        return None
    scheme, host = parts["scheme"].lower(), parts["host"].lower()
    port = int(parts["port"] or DEFAULT_PORTS[scheme])
    if not 0 < port < 2**16:
        return None
    return f"{scheme}://{host}" if port == DEFAULT_PORTS[scheme] else f"{scheme}://{host}:{port}"


def listed_origins(hosts: str) -> Iterator[str]:
    """Of a setting that lists hosts. One without a scheme is reached over HTTPS."""
    for host in filter(None, map(str.strip, hosts.split(","))):
        url = (host if "://" in host else f"https://{host}").removesuffix("/")
        parts, origin = URL.fullmatch(url), origin_of(url)
        if not (parts and origin) or parts["rest"]:
            raise ValueError(f"{host!r} must be HOST, HOST:PORT or http://HOST:PORT, with no path or `*`")
        yield origin


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REIDLOOP_", env_ignore_empty=True, frozen=True)

    home: Path = Field(Path("~/.reidloop"), description="Holds whatever has no server of its own")
    admin_key: SecretStr | None = Field(None, description="Unset, a random one is kept in `HOME/admin.key`")
    database_url: SecretStr | None = Field(None, description="`postgresql://...`. Unset, SQLite in `HOME`")
    broker_url: SecretStr | None = Field(None, description="`redis://...`. Unset, SQLite in `HOME`")
    s3_endpoint: str | None = Field(None, description="`host:port`. Unset, a folder in `HOME`")
    s3_access_key: str | None = Field(None, description="Needed with an endpoint, unless a role is used")
    s3_secret_key: SecretStr | None = Field(None, description="Needed with an access key")
    s3_session_token: SecretStr | None = Field(None, description="For keys that are temporary")
    s3_credentials: Literal["keys", "role"] = Field(
        "keys", description="`role` uses the pod's, the container's or the machine's AWS role, and no keys"
    )
    s3_role_endpoint: str | None = Field(
        None, description="The URL that gives out the role. Unset, AWS's own"
    )
    s3_bucket: str = Field("reidloop", description="Created if missing. Give each installation its own")
    s3_secure: bool = Field(True, description="Whether to reach the store over TLS")
    s3_region: str | None = Field(None, description="Unset, the store is asked")
    log_format: Literal["json", "text"] | None = Field(
        None, description="`json` or `text`. Unset, text on a terminal and JSON elsewhere"
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`debug` adds the probes' requests, and `warning` drops all requests and stages"
    )
    pretrained_dir: Path | None = Field(None, description="`NAME.safetensors` here wins over the model hub")
    starter: bool = Field(True, description="False gives an installation that has no version no version 0")
    hub_retry_seconds: float = Field(
        600, ge=0, description="How long a stage tries again while the model hub does not answer"
    )
    require_gpu: bool = Field(False, description="A `gpu` worker refuses to work without a usable GPU")
    detector: str = Field(
        DEFAULT_DETECTOR, description="Finds people in video: a hub's `NAME` or `NAME@REVISION`"
    )
    detector_megapixels: float = Field(
        DEFAULT_MEGAPIXELS, ge=0.01, le=4, description="What frames are scaled to. More finds smaller people"
    )

    serving_runtime: ServingRuntime = Field(
        "auto", description="`auto` is `torch` on a GPU, and else `onnx-int8` or `onnx`"
    )
    max_queued_requests: int = Field(64, ge=1, description="Searches that an API process holds before a 503")
    search_seconds: float = Field(4.5, gt=0, description="How long a search may stand still before a 503")
    wait_seconds: float = Field(
        15, gt=0, le=3600, description="How long a request waits for a server or for its turn before a 503"
    )
    silent_client_seconds: float = Field(
        60, gt=0, description="How long a client may send or read nothing in the middle of a request"
    )
    update_niceness: int = Field(15, ge=0, le=19, description="How far an update's stages yield the CPU")

    gate_min_gain: float = Field(0, description="The mAP that a new version must gain on its site")
    gate_max_forgetting: float = Field(
        5, description="The mAP that it may lose from any learned site's best, by score or by estimate"
    )
    gate_max_unseen_drop: float = Field(10, description="The mean mAP that it may lose on the other sites")
    gate_max_mapping_loss: float = Field(
        5, description="The mAP that a gallery without images may lose by following it, on any of its sites"
    )
    gate_max_doubt: float = Field(
        2, ge=0, description="A miss that may be chance passes if its interval ends this near the limit"
    )

    max_memory_similarity: float | None = Field(
        None, ge=0.1, le=1, description="Refuse recipes whose memory has a higher ceiling, or none"
    )
    upload_retention_days: float = Field(
        7, ge=0, le=36500, description="How long after its arrival a failed or held upload is kept"
    )
    evaluation_retention_days: float | None = Field(
        None, ge=0, le=36500, description="How long after its arrival any evaluation set is kept, at most"
    )
    keep_photographs: bool = Field(
        True,
        description="False keeps no photograph past its job, and deletes stored sets and crops",
    )
    audit_retention_days: float = Field(365, gt=0, le=36500, description="How long audit entries are kept")
    max_upload_bytes: int = Field(100 * 2**30, gt=0, description="The largest archive")
    exact_search_items: int = Field(10_000, ge=1, description="A gallery with more items gets an index")
    transfer_retention_hours: float = Field(
        24, gt=0, le=8760, description="How long after its last part an unfinished transfer is kept"
    )
    requests_per_minute: int = Field(
        30_000, ge=0, description="For each key, in each API process; 0 for no limit"
    )
    webhook_hosts: str | None = Field(
        None, description="Where webhooks may go: `HOST` or `http://HOST:PORT`, with commas. Unset, nowhere"
    )
    webhook_seconds: float = Field(
        15, gt=0, le=300, description="How long a webhook's receiver has to answer"
    )
    lease_seconds: float = Field(60, ge=1, description="How long a silent worker keeps its stage")
    max_attempts: int = Field(3, ge=1, description="Crashes of one stage before its job fails")
    checkpoint_seconds: float = Field(300, ge=0, description="Time between saves of the training state")
    sweep_seconds: float = Field(10, gt=0, description="Time between the sweeper's rounds")
    orphan_seconds: float = Field(900, gt=0, description="Time between searches for objects without a row")

    @field_validator("home", "pretrained_dir")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgres", "sqlite")):
            raise ValueError("it must start with postgresql://")
        return url

    @field_validator("broker_url")
    @classmethod
    def _whole_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and "://" not in url.get_secret_value():  # Celery would take it for an AMQP host
            raise ValueError("it must start with redis:// or rediss://")
        return url

    @field_validator("webhook_hosts")
    @classmethod
    def _plain_hosts(cls, hosts: str | None) -> str | None:
        return hosts and ",".join(listed_origins(hosts))

    @model_validator(mode="after")
    def _complete_store(self) -> Self:
        if self.s3_endpoint and "/" in self.s3_endpoint:
            raise ValueError("REIDLOOP_S3_ENDPOINT must be host:port; REIDLOOP_S3_SECURE chooses the scheme")
        if self.s3_credentials == "role":
            if self.s3_access_key or self.s3_secret_key or self.s3_session_token:
                raise ValueError("REIDLOOP_S3_CREDENTIALS=role uses no keys or token; unset them")
        elif self.s3_endpoint and not (self.s3_access_key and self.s3_secret_key):
            raise ValueError(
                "REIDLOOP_S3_ENDPOINT needs REIDLOOP_S3_ACCESS_KEY and REIDLOOP_S3_SECRET_KEY, "
                "or REIDLOOP_S3_CREDENTIALS=role"
            )
        return self

    @property
    def detector_choice(self) -> DetectorChoice:
        return DetectorChoice(self.detector, self.detector_megapixels, self.pretrained_dir)

    @property
    def webhook_origins(self) -> set[str]:
        return set(listed_origins(self.webhook_hosts or ""))

    def require_photographs(self, option: str) -> None:
        if not self.keep_photographs:
            detail = f"This installation keeps no photographs (REIDLOOP_KEEP_PHOTOGRAPHS). Turn {option} off."
            raise InvalidError("keeps_no_photographs", detail)

    def make_home(self) -> Path:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home


def load_settings() -> Settings:
    _refuse_misspellings()
    try:
        return Settings()
    except ValidationError as error:
        faults = (
            "".join(f"REIDLOOP_{name}: ".upper() for name in fault["loc"]) + fault["msg"]
            for fault in error.errors()
        )
        raise InvalidError("invalid_setting", f"A setting is wrong. {'; '.join(faults)}.") from None


def _refuse_misspellings() -> None:
    """A misspelt DATABASE_URL would start an empty service. Names unlike any setting are left alone."""
    given = {name.upper() for name, value in os.environ.items() if value}
    names = {name.removeprefix("REIDLOOP_") for name in given if name.startswith("REIDLOOP_")}
    known = {name.upper() for name in Settings.model_fields}
    for name in sorted(names - known):
        for meant in difflib.get_close_matches(name, known - names, n=1, cutoff=0.85):
            detail = f"There is no setting REIDLOOP_{name}. Rename it to REIDLOOP_{meant}, or unset it."
            raise InvalidError("invalid_setting", detail)

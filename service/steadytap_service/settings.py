"""The server's settings. Each is also a `STEADYTAP_*` variable, and an option of `steadytap serve`."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

MEBIBYTE = 1 << 20


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STEADYTAP_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on. Beyond loopback, a token is required."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    data_dir: Path = Field(default_factory=lambda: user_data_path("steadytap"))
    """Holds the SQLite store, a generated token, and uploads while they are in use."""
    database_url: SecretStr | None = None
    """A PostgreSQL URL, for replicas that share their sessions."""
    token: SecretStr | None = None
    """The bearer token that clients must send."""
    allowed_hosts: str = ""
    """Without a token: further names, separated by commas, by which the server may be reached."""
    advertise_url: str | None = None
    """Where other replicas reach this one. By default, its own address and port."""
    lease_seconds: Annotated[float, Field(ge=1, le=600)] = 5.0
    """How long a silent replica keeps its sessions."""
    checkpoint_seconds: PositiveFloat = 1.0
    """How often a streaming session is saved."""
    checkpoint_samples: PositiveInt = 1 << 22
    """A client that may resume also gets a checkpoint after this many samples, which bounds its memory."""
    idle_seconds: PositiveFloat = 60.0
    """How long an unused session stays in memory."""
    max_sessions: PositiveInt = 10_000
    """Sessions in the store."""
    max_snapshots: PositiveInt = 32
    """Named snapshots of one session."""
    max_connections: PositiveInt = 4096
    """Open WebSockets."""
    max_memory_bytes: PositiveInt = 1024 * MEBIBYTE
    """Memory for loaded sessions, connections, and the messages and requests under way. Jobs have their own."""
    max_message_bytes: PositiveInt = 16 * MEBIBYTE
    """A binary stream message. A text message may be a quarter of this."""
    max_body_bytes: PositiveInt = 16 * MEBIBYTE
    """A request's body, other than a job's."""
    max_upload_bytes: PositiveInt = 512 * MEBIBYTE
    """The uploads of one job. Its JSON body may be an eighth of this."""
    max_job_samples: PositiveInt = 20_000_000
    """Samples in each recording of a job."""
    max_jobs: PositiveInt = 2
    """Jobs (identifications, predistorters and surveys) that run at once."""
    max_job_memory_bytes: PositiveInt = 2048 * MEBIBYTE
    """Memory for the data of one job, which has a process of its own. Enforced on Linux."""
    max_job_seconds: PositiveFloat = 600.0
    """How long a job may run."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level that is logged."""

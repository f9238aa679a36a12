"""The arguments of `connect()`, for type checkers. A test keeps them in step with `Settings`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import SecretStr


class ConnectSettings(TypedDict, total=False):
    """The settings that `connect()` and `connect_sync()` take. The settings page explains each."""

    home: Path | str
    redis_url: str | None
    redis_replicas: int | None
    allow_unsafe_redis: bool
    prefix: str
    tenant: str
    lease_seconds: float
    drain_seconds: float
    max_deliveries: int
    retention_days: float
    thread_retention_days: float | None
    archive_after_seconds: float
    outage_seconds: float
    idle_seconds: float
    encryption_key: SecretStr | str | None
    log_level: Literal["debug", "info", "warning", "error"]

    cors_origins: Sequence[str]
    max_body_bytes: int
    request_memory_bytes: int
    requests_per_minute: int

    oidc_issuer: str | None
    oidc_audience: Sequence[str]
    oidc_user_claim: str
    oidc_groups_claim: str
    oidc_tenant_claim: str | None
    oidc_role_claim: str | None
    oidc_admin_role: str
    oidc_service_role: str
    oidc_client_id: str | None
    oidc_client_secret: SecretStr | str | None
    oidc_scopes: Sequence[str]

    blob_url: str | None
    workspace_bytes: int | str
    workspace_files: int

    webhook_hosts: Sequence[str]
    webhook_networks: Sequence[str]
    webhook_secret: SecretStr | str | None
    webhook_proxy: str | None
    webhook_retry_hours: float
    webhook_timeout_seconds: float

    memory_url: str | None
    memory_token: SecretStr | str | None
    qdrant_url: str | None
    qdrant_api_key: SecretStr | str | None
    embedder: str
    extract_memories: bool

    passage_tokens: int
    reranker: str | None
    miss_similarity: float

    require_review: bool
    import_seconds: float
    route_threshold: float

    model: str | None
    model_endpoints: Mapping[str, Mapping[str, object]]
    model_prices: Mapping[str, Mapping[str, object]]
    model_requests_per_second: float | None
    model_timeout_seconds: float
    model_retries: int
    history_tokens: int
    mcp_servers: Mapping[str, Mapping[str, object]]

    sandbox: Literal["bubblewrap", "none"]
    sandbox_paths: Sequence[str]
    sandbox_memory_bytes: int | str
    sandbox_processes: int
    sandbox_output_bytes: int | str

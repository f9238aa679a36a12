"""Whether Redis will keep what it is given, and whether a worker serves it."""

import asyncio
from contextlib import AsyncExitStack

from redis.asyncio import Redis
from redis.exceptions import NoPermissionError, RedisError, ResponseError

from stepwell.client.doctor.findings import (
    ANSWER_SECONDS,
    EMBEDDED_REMEDY,
    PATIENCE_SECONDS,
    Check,
    cause_of,
    failed,
    ok,
    size,
    warning,
)
from stepwell.config.settings import Settings
from stepwell.core.errors import StepwellError
from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.db.safety import Info, Inspector, Requirements, evicts_our_keys, online_replicas
from stepwell.db.topology import Address, Server, Topology, without_credentials
from stepwell.embedded.redis.program import OLDEST_VERSION
from stepwell.embedded.redis.server import redis_service

_NODE_SECONDS = 5
_NEARLY_FULL = 0.8
_ARCHIVE_LAG_MINUTES = 10


async def check_redis(settings: Settings) -> list[Check]:
    url = settings.redis_url
    place = without_credentials(url) if url else f"embedded in {settings.home}"
    remedy = (
        "Start Redis, or correct STEPWELL_REDIS_URL. Unset, an embedded Redis is used."
        if url
        else EMBEDDED_REMEDY
    )
    try:
        async with AsyncExitStack() as stack:
            if url is None:
                service = redis_service(settings)
                stack.callback(service.detach)
                url = f"unix://{await asyncio.to_thread(service.attach)}"
            database = Database(url, patience=PATIENCE_SECONDS)
            stack.push_async_callback(database.aclose)
            async with asyncio.timeout(ANSWER_SECONDS):
                return await _examine(database, settings, place)
    except TimeoutError:
        return [failed("redis", f"{place}: no answer in {ANSWER_SECONDS} seconds.", remedy)]
    except RedisError as error:
        remedy = "Check that this is a primary of Redis or Valkey 7.0 or later, which runs scripts."
        return [failed("redis", f"{place}: {error}", remedy)]
    except StepwellError as error:
        return [failed("redis", cause_of(error), remedy)]


async def _examine(database: Database, settings: Settings, place: str) -> list[Check]:
    await database.execute("EXISTS", Keyspace.of_deployment(settings.prefix).base)
    if (address := Address.of(database.url)).kind == "cluster":
        checks = await _examine_cluster(address, settings, place)
    else:
        primary = await Topology(address).server_for(None)
        checks = await _examine_server(address, primary, settings, place)
    if any(check.name == "redis permissions" for check in checks):
        return checks
    workers = await _check_workers(database, settings.prefix)
    archive = await _check_archive(database, settings.prefix) if workers.status == "ok" else []
    return [*checks, workers, *archive]


async def _examine_cluster(address: Address, settings: Settings, place: str) -> list[Check]:
    """Tenants spread over the primaries, and each has a configuration of its own."""

    async def examine(primary: Server) -> list[Check]:
        try:
            async with asyncio.timeout(_NODE_SECONDS):
                return await _examine_server(address, primary, settings, place)
        except (RedisError, TimeoutError):
            return [failed("redis", "It does not answer.", "Start it, or promote its replica.")]

    primaries = await Topology(address).primaries()
    findings = await asyncio.gather(*map(examine, primaries))
    shared = [check for check in findings[0] if all(check in others for others in findings)]
    return [
        *(_about(f"All {len(primaries)} primaries", check) for check in shared),
        *(
            _about(f"{host}:{port}", check)
            for (host, port), checks in zip(primaries, findings, strict=True)
            for check in checks
            if check not in shared
        ),
    ]


def _about(subject: str, check: Check) -> Check:
    return check.model_copy(update={"detail": f"{subject}: {check.detail}"})


async def _examine_server(
    address: Address, server: Server, settings: Settings, place: str
) -> list[Check]:
    requirements, connection = Requirements.of(settings), address.connection(server)
    try:
        verdict = await Inspector(requirements, Topology(address)).inspect(server, connection)
    except NoPermissionError as error:
        return [failed("redis permissions", f"{place}: {error}.", f"Grant `{requirements.acl}`.")]
    finally:
        await connection.disconnect()
    async with address.client(server) as client:
        try:
            info = await client.info()
        except ResponseError:
            detail = f"{place} answers, but forbids INFO, so its settings are unknown."
            remedy = "Grant `+info`, or confirm its settings and set STEPWELL_ALLOW_UNSAFE_REDIS."
            return [(failed if verdict.fault else warning)("redis", detail, remedy)]
        checks = [_check_server(info, place), _check_persistence(info)]
        if info.get("aof_enabled"):
            checks.append(await _check_fsync(client))
    if verdict.replicas or online_replicas(info):
        checks.append(_check_replicas(info, verdict.replicas, settings.redis_replicas or 1))
    return [*checks, _check_eviction(info), _check_room(info)]


def _check_server(info: Info, place: str) -> Check:
    product = "Valkey" if "valkey_version" in info else "Redis"
    version = str(info.get("valkey_version") or info.get("redis_version"))
    detail = f"{product} {version}, {place}"
    if tuple(int(part) for part in version.split(".") if part.isdecimal()) < OLDEST_VERSION:
        return failed("redis", detail, "Use Redis or Valkey 7.0 or later.")
    if info.get("role") == "slave":
        return failed("redis", f"{detail}, is a replica.", "Set STEPWELL_REDIS_URL to the primary.")
    if info.get("cluster_enabled") and "+cluster://" not in place:
        remedy = "Begin STEPWELL_REDIS_URL with redis+cluster://, to reach its other nodes."
        return warning("redis", f"{detail}, is a node of a Cluster.", remedy)
    return ok("redis", detail)


def _check_persistence(info: Info) -> Check:
    name = "redis persistence"
    if info.get("aof_last_write_status") == "err" or info.get("rdb_last_bgsave_status") == "err":
        return failed(name, "Its last write to disk failed.", "Check its disk, and read its log.")
    if info.get("aof_enabled"):
        return ok(name, "appendonly yes")
    remedy = "Set `appendonly yes` and `appendfsync always`."
    if online_replicas(info):
        return warning(name, "appendonly no: only its replicas keep runs through a crash.", remedy)
    return failed(name, "appendonly no, and no replica: a crash loses runs.", remedy)


async def _check_fsync(client: Redis) -> Check:
    name, remedy = "redis fsync", "Set `appendfsync always`."
    try:
        policy = (await client.config_get("appendfsync")).get("appendfsync")
    except ResponseError:
        policy = None
    if policy is None:
        detail = "CONFIG is forbidden, so appendfsync is unknown."
        return warning(name, detail, "Confirm with its operator that it has `appendfsync always`.")
    if policy != "always":
        detail = (
            f"appendfsync {policy}: a power cut loses the latest writes, and may repeat effects."
        )
        return warning(name, detail, remedy)
    return ok(name, "appendfsync always")


def _check_replicas(info: Info, needed: int, least: int) -> Check:
    name, connected = "redis replicas", online_replicas(info)
    detail = f"{connected} connected, and each write waits for {needed}"
    if not needed:
        return warning(name, f"{detail}: a failover loses runs.", "Unset STEPWELL_REDIS_REPLICAS.")
    remedy = "Add a replica, or lower STEPWELL_REDIS_REPLICAS."
    if connected < needed:
        return failed(name, f"{detail}: no work goes on.", remedy)
    if connected == least:
        return warning(name, f"{detail}: work stops while a replica is away.", remedy)
    return ok(name, detail)


def _check_eviction(info: Info) -> Check:
    name, remedy = "redis eviction", "Set `maxmemory-policy noeviction`."
    policy = info.get("maxmemory_policy")
    if policy is None:
        return warning(name, "It does not report its maxmemory-policy.", remedy)
    if evicts_our_keys(info):
        return failed(name, f"maxmemory-policy {policy}: when full, it deletes state.", remedy)
    if policy != "noeviction":
        return warning(name, f"maxmemory-policy {policy}: when full, it ends sign-ins.", remedy)
    return ok(name, "maxmemory-policy noeviction")


def _check_room(info: Info) -> Check:
    name = "redis room"
    used, limit = info.get("used_memory", 0), info.get("maxmemory")
    if not limit:
        return ok(name, f"{size(used)} used, no maxmemory")
    detail = f"{size(used)} of {size(limit)} used"
    remedy = "Raise its maxmemory, lower STEPWELL_RETENTION_DAYS or delete old threads."
    if used >= limit:
        return failed(name, f"It is full: {detail}.", remedy)
    return warning(name, detail, remedy) if used > limit * _NEARLY_FULL else ok(name, detail)


async def _check_workers(database: Database, prefix: str) -> Check:
    from stepwell.runtime.fleet.registry import Fleet

    fleet = Fleet(database, prefix)
    if not (workers := await fleet.workers()):
        return warning("workers", "None is live, so queued runs wait.", "Start `stepwell worker`.")
    backlog = await fleet.backlog()
    for each in backlog:
        if not any(each.queue in worker.queues for worker in workers):
            cause = f"None serves the queue {each.queue}, whose depth is {each.depth:,}."
            return warning("workers", cause, f"Start `stepwell worker --queue {each.queue}`.")
    return ok("workers", f"{len(workers)} live, {sum(each.depth for each in backlog):,} queued")


async def _check_archive(database: Database, prefix: str) -> list[Check]:
    from stepwell.runtime.fleet.registry import Fleet, read_totals

    totals = await Fleet(database, prefix).read_each_tenant(read_totals)
    minutes = max((each.archive_lag for each in totals), default=0) // 60_000
    if minutes < _ARCHIVE_LAG_MINUTES:
        return []
    cause = f"It is {minutes:,} minutes behind, so history stays in Redis."
    return [warning("archive", cause, "Check the workers' STEPWELL_BLOB_URL, and read their logs.")]

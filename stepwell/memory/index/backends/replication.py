"""Keeping collections on several nodes of a Qdrant cluster, which by itself keeps one copy.

The write consistency factor is left alone. Qdrant answers a write once every active replica has
it, and rebuilds any that missed it. With a higher factor it refuses the write instead, and leaves
the replicas different until that very write is sent again, which we do not do for what we can read.
"""

from collections import defaultdict

import structlog
from qdrant_client import AsyncQdrantClient, models

from stepwell.core.errors import UnavailableError
from stepwell.memory.index.backend import OutageError
from stepwell.memory.index.backends.server_client import reply

log = structlog.get_logger()

_COPIES = 3


async def replication_factor(client: AsyncQdrantClient) -> int | None:
    """How many copies a new collection gets. None leaves it to the server."""
    nodes = len(await _peers(client))
    return min(nodes, _COPIES) if nodes > 1 else None


async def add_second_copy(client: AsyncQdrantClient, collection: str) -> None:
    """Start to replicate a collection that has a factor of 1, if there is another node."""
    try:
        if len(peers := await _peers(client)) > 1:
            await _copy_lone_shards(client, collection, peers)
            # Last, since it marks the job as done. Alone, it copies nothing outside Qdrant Cloud.
            params = models.CollectionParamsDiff(replication_factor=2)
            await reply(client.update_collection(collection, collection_params=params))
    except UnavailableError as error:  # The collection still serves, and the next start tries anew.
        log.warning("A collection has only one copy", collection=collection, cause=str(error))


async def _copy_lone_shards(client: AsyncQdrantClient, collection: str, peers: list[int]) -> None:
    layout = await reply(client.collection_cluster_info(collection))
    holders = defaultdict(list, {shard.shard_id: [layout.peer_id] for shard in layout.local_shards})
    for shard in layout.remote_shards:
        holders[shard.shard_id].append(shard.peer_id)
    for shard_id, (source, *others) in holders.items():
        if not others:
            target = next((peer for peer in peers if peer > source), peers[0])
            copy = models.ReplicateShard(shard_id=shard_id, from_peer_id=source, to_peer_id=target)
            operation = models.ReplicateShardOperation(replicate_shard=copy)
            await reply(client.cluster_collection_update(collection, operation))


async def _peers(client: AsyncQdrantClient) -> list[int]:
    try:
        cluster = await reply(client.cluster_status())
    except OutageError:
        raise
    except UnavailableError as error:  # A narrow key, or a proxy, may hide the cluster.
        log.warning("Qdrant hides its nodes, so it decides on replication", cause=str(error))
        return []
    return sorted(map(int, cluster.peers)) if cluster.status == "enabled" else []

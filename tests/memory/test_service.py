from stepwell.config.settings import Settings
from stepwell.memory.connection import MemoryConnection


async def test_embeddings_come_back_in_order(memory_url):
    connection = MemoryConnection(Settings(memory_url=memory_url), patience=1)
    vectors = await connection.embed(["a long sentence about dogs", "cat", "cat"])
    assert len(vectors[0]) == 384
    assert vectors[0] != vectors[1] == vectors[2]
    await connection.aclose()

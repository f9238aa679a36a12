"""Proof that the fault driver's checks of the archive can fail."""

import gzip

from stepwell.runtime.archive.bundle import NAME
from tests.chaos import archive, launchers
from tests.chaos.crashes import deployed, finish
from tests.chaos.workload import Job


async def test_checks_notice_changed_events_a_lost_file_and_a_blob_that_stays(
    redis_server, memory_url, tmp_path
):
    mount = archive.Mount(tmp_path)
    settings = {"memory_url": memory_url, "blob_url": mount.url, "archive_after_seconds": 0}
    async with deployed(tmp_path, redis_server, **settings) as workload:
        stack = workload.stack
        run = await workload.submit(Job("job", "thread", ("file",)))
        assert await archive.left_in_redis(stack, patience=0)
        stack.worker(prepare=launchers.watched)
        assert await finish(workload) == {}
        assert await archive.left_in_redis(stack) == []

        for bundle in mount.disk.glob(f"*/{NAME}"):
            changed = gzip.decompress(bundle.read_bytes()).replace(b'"queued"', b'"QUEUED"')
            bundle.write_bytes(gzip.compress(changed))
        faults, _ = await archive.read_events(stack, workload.ledger, await workload.runs())
        assert "its events say ['QUEUED'" in faults[0]
        assert "that were moved" in faults[1]

        assert await archive.wrong_threads(workload) == []
        await stack.app.files.delete("thread", "out/job")
        assert "thread has the files" in (await archive.wrong_threads(workload))[0]

        (stray := mount.disk / "stray").touch()
        assert await archive.left_by_erasing(stack, mount, [run]) == [str(stray)]

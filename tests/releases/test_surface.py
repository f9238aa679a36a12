from tests.releases.surface import listing
from tests.releases.surface.product import current_surface
from tests.releases.versions import RECORDS, recorded, this_version


async def test_public_surface_keeps_every_release_and_is_all_recorded(
    redis_server, memory_url, tmp_path
):
    now = await current_surface(tmp_path, redis_server.url, memory_url)
    for folder in recorded():
        listing.require_kept(folder, now)
    listing.require_recorded(RECORDS / this_version(), now)

from tests.releases.surface import changelog, listing
from tests.releases.surface.product import current_surface
from tests.releases.versions import RECORDS, this_version


async def test_public_surface_is_recorded_and_breaks_no_release_without_an_upgrade_step(
    redis_server, memory_url, tmp_path
):
    now = await current_surface(tmp_path, redis_server.url, memory_url)
    listing.require_kept(RECORDS / this_version(), now, changelog.read())
    listing.require_recorded(RECORDS / this_version(), now)

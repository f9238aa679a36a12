import os
import random
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from stepwell.blobs import folder as folder_module
from stepwell.blobs.folder import Folder, LocalFolders, remove_orphans
from stepwell.blobs.listing import FOLDER, Node, apply, beside, checked_path, difference
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError
from tests.support.skill_folders import write


@pytest.fixture
def blobs(tmp_path):
    return Blobs(BlobStore.of(Settings(home=tmp_path)), "thread")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "first", Settings())


@pytest.fixture
def outside(tmp_path):
    return write(tmp_path / "outside", {"file": "secret"})


def picture(root):
    def look(path):
        if path.is_symlink():
            return "link", str(path.readlink())
        return path.is_dir() or (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))

    return {str(path.relative_to(root)): look(path) for path in root.rglob("*")}


def restored(listing, blobs, folder):
    other = Folder(folder.path.with_name(os.urandom(4).hex()), Settings())
    other.restore(listing, blobs)
    return other.path


def disturb(root, rng):
    path = root.joinpath(*rng.choices("abc", k=rng.randint(1, 3)))
    for each in [*reversed(path.relative_to(root).parents[:-1]), path]:
        if (root / each).is_symlink() or (root / each).is_file():
            (root / each).unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    match rng.choice(["file", "file", "folder", "link", "nothing"]):
        case "file":
            path.write_bytes(rng.randbytes(rng.randint(0, 2)))
            path.chmod(rng.choice([0o644, 0o755]))
        case "folder":
            path.mkdir()
        case "link":
            path.symlink_to("nowhere")


def test_a_folder_that_is_restored_again_and_again_matches_the_one_that_was_saved(folder, blobs):
    rng, other, listing = random.Random(1), Folder(folder.path.with_name("other"), Settings()), {}
    for _ in range(60):
        for _ in range(rng.randint(1, 4)):
            disturb(folder.path, rng)
        saved = folder.save(blobs)
        apply(listing, difference(listing, saved))
        assert listing == saved
        disturb(other.path, rng)
        other.restore(listing, blobs)
        assert picture(other.path) == picture(folder.path)


def test_changing_one_file_among_two_thousand_reads_and_stores_only_that_file(
    folder, blobs, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    write(folder.path, {f"{n % 20}/{n}.txt": str(n) for n in range(2000)})
    time.sleep(0.05)  # Past the file system's tick.
    before, stored = folder.save(blobs), blobs.stored()
    read, identify = [], Blobs.identify
    monkeypatch.setattr(Blobs, "identify", lambda *given: read.append(1) or identify(*given))
    (folder.path / "7/7.txt").write_text("x")
    assert list(difference(before, folder.save(blobs))) == ["7/7.txt"]
    assert (len(read), len(blobs.stored() - stored)) == (1, 1)


def test_a_change_is_seen_though_the_size_and_the_modified_time_stay(folder, blobs):
    path = write(folder.path, {"a": "old"}) / "a"
    time.sleep(0.05)
    before, found = folder.save(blobs), path.stat()
    path.write_text("new")
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
    assert folder.save(blobs) != before


def test_a_change_within_one_tick_of_a_coarse_clock_is_seen(folder, blobs, monkeypatch):
    path = write(folder.path, {"a": "old"}) / "a"
    tick = path.stat().st_ctime_ns
    monkeypatch.setattr(folder_module, "_clock", lambda _: tick)
    monkeypatch.setattr(folder_module, "_signature", lambda _: tick)
    before = folder.save(blobs)
    path.write_text("new")
    assert folder.save(blobs) != before


def test_only_links_that_stay_inside_are_kept(folder, blobs, outside):
    root = write(folder.path, {"data/a": "rows"})
    kept = {"data/up": "..", "latest": "data/a", "data/same": "../data/a", "dangling": "later"}
    leaving = {"absolute": outside, "climbs": "../outside/file", "chained": "data/up/../outside"}
    for name, target in (kept | leaving).items():
        (root / name).symlink_to(target)
    listing = folder.save(blobs)
    assert {path: node.content for path, node in listing.items() if node.kind == "link"} == kept
    assert len(blobs.stored()) == 1
    assert not any((root / name).is_symlink() for name in leaving)
    assert (restored(listing, blobs, folder) / "latest").read_text() == "rows"


def test_special_files_are_left_out_and_hard_links_become_copies(folder, blobs, monkeypatch):
    root = write(folder.path, {"a": "rows"})
    (root / "b").hardlink_to(root / "a")
    os.mkfifo(root / "fifo")
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    listing = folder.save(blobs)
    folder.restore(listing, blobs)
    assert sorted(listing) == sorted(path.name for path in root.iterdir()) == ["a", "b"]
    (root / "a").write_text("changed")
    assert (root / "b").read_text() == "rows"


@pytest.mark.parametrize("swapped", ["link", "folder link", "fifo"])
def test_what_is_swapped_in_during_a_save_is_not_read(folder, blobs, outside, monkeypatch, swapped):
    path, read = write(folder.path, {"data/file": "public"}) / "data/file", folder_module._read

    def swapping(*arguments):
        path.unlink()
        if swapped == "link":
            path.symlink_to(outside / "file")
        elif swapped == "fifo":
            os.mkfifo(path)
        else:
            path.parent.rmdir()
            path.parent.symlink_to(outside)
        return read(*arguments)

    monkeypatch.setattr(folder_module, "_read", swapping)
    assert (folder.save(blobs), blobs.stored()) == ({"data": FOLDER}, set())


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("planted", ["link", "folder link", "hard link"])
def test_a_restore_writes_through_no_link(folder, blobs, outside, monkeypatch, planted, is_late):
    path = write(folder.path, {"data/file": "public"}) / "data/file"
    listing, write_file = folder.save(blobs), folder_module._write

    def plant():
        path.unlink()
        if planted == "folder link":
            path.parent.rmdir()
            path.parent.symlink_to(outside)
        else:
            (path.symlink_to if planted == "link" else path.hardlink_to)(outside / "file")

    if is_late:
        monkeypatch.setattr(folder_module, "_write", lambda *given: plant() or write_file(*given))
        with pytest.raises(InvalidInputError, match="cannot be saved or restored"):
            folder.apply(listing, blobs)
    else:
        plant()
        folder.apply(listing, blobs)
        assert path.read_text() == "public"
    assert (outside / "file").read_text() == "secret"


def test_a_name_that_is_not_utf8_is_spelled_out(folder, blobs):
    write(folder.path, {os.fsdecode(b"caf\xe9/\xff.txt"): "odd", "caf%E9": "taken", "é": "fine"})
    listing = folder.save(blobs)
    assert sorted(listing) == ["_caf%E9", "_caf%E9/%FF.txt", "caf%E9", "é"]
    assert picture(restored(listing, blobs, folder)) == picture(folder.path)


UNREADABLE = """
import os, pathlib, tempfile
import concurrent.futures.thread
from stepwell.blobs.folder import LocalFolders
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.config.settings import Settings

settings = Settings()
if os.geteuid() == 0:  # Root reads anything.
    os.seteuid(65534)
with tempfile.TemporaryDirectory() as home:
    blobs = Blobs(BlobStore.of(settings.model_copy(update={"home": pathlib.Path(home)})), "t")
    folders = LocalFolders(settings)
    folder = folders.take({}, blobs)
    (folder.path / "a/b/c").mkdir(parents=True)
    (folder.path / "a/b/c/file").write_text("rows")
    shut = lambda: [(folder.path / path).chmod(0) for path in ("a/b/c/file", "a/b", "a", "")]
    shut()
    print(b"".join(blobs.read(folder.save(blobs)["a/b/c/file"].content)))
    shut()
    folders.close()
    print(folder.path.parent.exists())
"""


def test_files_that_their_owner_may_not_read_are_saved_and_removed():
    environment = os.environ | {"TMPDIR": "/tmp"}
    output = subprocess.check_output([sys.executable, "-c", UNREADABLE], env=environment)
    assert output.split() == [b"b'rows'", b"False"]


def test_a_folder_past_a_limit_is_refused_before_anything_is_read(tmp_path, blobs):
    folder = Folder(tmp_path / "small", Settings(workspace_files=3))
    with (folder.path / "sparse").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InvalidInputError, match="STEPWELL_WORKSPACE_BYTES"):
        folder.save(blobs)
    folder.restore({}, blobs)
    write(folder.path, dict.fromkeys("abcd", "x"))
    with pytest.raises(InvalidInputError, match="STEPWELL_WORKSPACE_FILES"):
        folder.save(blobs)
    assert not blobs.stored()


def test_a_folder_of_any_depth_is_refused_and_can_be_removed(folder, blobs, monkeypatch):
    monkeypatch.chdir(folder.path)
    for _ in range(1500):
        Path("deep").mkdir()
        os.chdir("deep")
    with pytest.raises(InvalidInputError, match="too deep"):
        folder.save(blobs)
    folder.restore({}, blobs)
    assert not any(folder.path.iterdir())


def test_local_folders_are_private_and_those_of_a_dead_process_go(tmp_path, blobs, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    orphan = write(tmp_path / "stepwell-workspaces-dead", {"a/b": "rows"})
    folders = LocalFolders(Settings())
    path = folders.take({}, blobs).path
    remove_orphans()
    assert not orphan.exists()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o700, 0o700]
    folders.close()
    assert not path.parent.exists()


def test_changes_made_to_another_listing_lose_nothing():
    one, two = Node("file", "1"), Node("file", "2")
    listing = {"a": FOLDER, "a/new": one, "b": one, "c": FOLDER, "c/new": one}
    apply(listing, {"a": None, "b/x": two, "c": two})
    assert listing == {
        "a": FOLDER,
        "a/new": one,
        "b": FOLDER,
        "b/x": two,
        beside("b", one): one,
        "c": FOLDER,
        "c/new": one,
        beside("c", two): two,
    }


@pytest.mark.parametrize(
    "path", ["", ".", "/a", "../a", "a/../b", "a\0", "\udce9", b"a", None, "x" * 256, "a/" * 65]
)
def test_a_path_that_is_not_inside_is_refused(path):
    with pytest.raises(InvalidInputError, match="path"):
        checked_path(path)


def test_a_path_is_tidied():
    assert checked_path("./data//./in.csv/") == "data/in.csv"

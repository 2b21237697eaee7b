import io
import os
import random
import tarfile

import pytest

from shoal import uploads
from shoal.log import kafka
from shoal.log.memory import MemoryLog
from shoal.topics import Stream, Topic
from shoal.uploads import UploadError


def project(path, names=("run.sh", "lib/é x.py", ".git/HEAD")):
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(name)
    (path / "run.sh").chmod(0o700)
    (path / "lib/run").symlink_to("../run.sh")
    return path


def archive_of(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, kind, link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, link
            tar.addfile(entry)
    return packed.getvalue()


def test_a_directory_packs_the_same_whatever_its_dates_and_unpacks_whole(tmp_path):
    archive = uploads.pack(project(tmp_path / "a"))
    other = project(tmp_path / "b", ("lib/é x.py", "run.sh"))
    os.utime(other / "run.sh", (1, 1))
    assert uploads.pack(other) == archive
    uploads.unpack(archive, out := tmp_path / "out")
    assert sorted(os.listdir(out)) == ["lib", "run.sh"]
    assert (out / "lib/run").read_text() == "run.sh"
    assert (out / "run.sh").stat().st_mode & 0o777 == 0o755
    assert (out / "lib/é x.py").stat().st_mode & 0o777 == 0o644


def test_a_directory_that_cannot_travel_is_refused_with_the_cause(tmp_path, monkeypatch):
    with pytest.raises(UploadError, match="absent: No such file"):
        uploads.pack(tmp_path / "absent")
    with (tmp_path / "data").open("wb") as sparse:
        sparse.truncate(2**40)
    with pytest.raises(UploadError, match="256 MiB, passed at 'data'"):
        uploads.pack(tmp_path)
    (tmp_path / "data").write_bytes(random.Random(1).randbytes(200_000))
    monkeypatch.setattr(uploads, "MAX_ARCHIVE_BYTES", 100_000)
    with pytest.raises(UploadError, match="compressed"):
        uploads.pack(tmp_path)
    (tmp_path / "away").symlink_to("..")
    with pytest.raises(UploadError, match="link 'away' leads outside"):
        uploads.pack(tmp_path)


FILE, FOLDER, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE


@pytest.mark.parametrize(
    "entries",
    [
        [("../x", FILE, "")],
        [("..", FOLDER, "")],
        [("a", LINK, "."), ("a/x", FILE, "")],
        [("a", LINK, "."), ("b", LINK, "a/..")],
        [("d", FOLDER, ""), ("d/up", LINK, ".."), ("d/out", LINK, "up/..")],
        [("a", LINK, "b"), ("a", FILE, "")],
        [("a", tarfile.LNKTYPE, "../x")],
        [("a", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(tmp_path, entries):
    with pytest.raises(UploadError):
        uploads.check(archive_of(*entries))
    with pytest.raises(UploadError):
        uploads.unpack(archive_of(*entries), tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_what_is_no_archive_is_named_as_such(tmp_path):
    for damaged in (b"", b"text", uploads.pack(project(tmp_path))[:90]):
        with pytest.raises(UploadError, match="not a gzipped tar"):
            uploads.check(damaged)


async def store_two_and_fetch(log):
    archives = [random.Random(size).randbytes(size) for size in (1_300_000, 10)]
    async with log.writer() as writer:
        ids = [await uploads.store(writer, archive) for archive in archives]
    assert [await uploads.fetch(log, each) for each in ids] == archives
    await log.trim(Stream(Topic.UPLOADS), 1)
    with pytest.raises(UploadError, match="expired"):
        await uploads.fetch(log, ids[0])


async def test_uploads_are_kept_in_memory_until_trimmed():
    await store_two_and_fetch(MemoryLog())


@pytest.mark.broker
async def test_uploads_are_kept_in_kafka_until_trimmed(settings):
    async with kafka.connect(settings) as log:
        await store_two_and_fetch(log)

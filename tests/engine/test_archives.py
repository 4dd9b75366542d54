"""The archive reader on any bytes, and its limits."""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reidloop_engine.data import archives
from reidloop_engine.data.archives import open_source
from reidloop_engine.errors import DataError
from tests.support.files import picture, saved, tarred, zipped

MIB = 2**20


def compressed(files, method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


PACKERS = {
    "zip": lambda files: compressed(files, zipfile.ZIP_STORED),
    "deflate": lambda files: compressed(files, zipfile.ZIP_DEFLATED),
    "bzip2": lambda files: compressed(files, zipfile.ZIP_BZIP2),
    "lzma": lambda files: compressed(files, zipfile.ZIP_LZMA),
    "tar": tarred,
    "tar.gz": lambda files: gzip.compress(tarred(files), mtime=0),
}
PATHS = st.lists(st.text("aZ09 _-é人=<%", min_size=1, max_size=60), min_size=1, max_size=4).map("/".join)
SAMPLE = {f"{'é' * 60}/{number}.jpg": bytes(range(number, 200)) for number in range(3)}


def contents(archive):
    with open_source(io.BytesIO(archive)) as files:
        return {path: file.read(MIB) for path, file in files.items()}


@given(
    st.dictionaries(PATHS, st.binary(max_size=600), min_size=1, max_size=5), st.sampled_from(list(PACKERS))
)
def test_whatever_is_packed_comes_back(files, container):
    assert contents(PACKERS[container](files)) == files


@pytest.mark.parametrize("container", PACKERS)
@settings(max_examples=100)
@given(place=st.floats(0, 1), noise=st.binary(max_size=4), cut=st.sampled_from([0, 1, 4, MIB]))
def test_a_damaged_archive_is_refused_and_never_crashes(container, place, noise, cut):
    whole = PACKERS[container](SAMPLE)
    position = round(place * len(whole.rstrip(b"\0")))
    with suppress(DataError):
        found = contents(whole[:position] + noise + whole[position + cut :])
        if container != "tar":  # which has no checksum for its contents
            assert set(found.values()) <= {*SAMPLE.values(), b""}


@pytest.mark.parametrize("container", PACKERS)
def test_a_file_can_be_read_in_pieces_and_ends_where_it_should(container):
    with open_source(io.BytesIO(PACKERS[container](SAMPLE))) as files:
        for path, content in SAMPLE.items():
            with files[path].open() as file:
                assert (file.read(7), file.read(MIB), file.read(1)) == (content[:7], content[7:], b"")
                file.seek(-5, io.SEEK_END)
                assert file.read() == content[-5:]


def tar_header(name, size=0, type=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, type
    return member.tobuf(tarfile.GNU_FORMAT)


def zip_of_many(count):
    """Its end record claims one entry."""
    one = zipped({"a": b""})
    start, end = one.index(b"PK\x01\x02"), one.index(b"PK\x05\x06")
    index = one[start:end] * count
    return one[:start] + index + one[end : end + 12] + struct.pack("<I", len(index)) + one[end + 16 :]


def understated(method):
    """An image that claims 100 bytes, and inflates to 192 MiB."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        with archive.open("0001_c1s1_0_00.jpg", "w") as member:
            for _ in range(192):
                member.write(bytes(MIB))
        archive.infolist()[0].file_size = 100
    return buffer.getvalue()


CAPPED_INGEST = """
import json, pathlib, resource, sys
from reidloop_engine.data.ingest import ingest

used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
seconds = round(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 10
caps = {resource.RLIMIT_AS: used + 128 * 2**20, resource.RLIMIT_CPU: seconds, resource.RLIMIT_FSIZE: 2**20}
for limit, cap in caps.items():
    resource.setrlimit(limit, (cap, cap))
for path in sys.argv[1:]:
    with ingest(pathlib.Path(path)) as site:
        print(json.dumps(site.report.errors))
"""


def refusals_under_caps(folder, uploads):
    """With 128 MiB of memory, 10 CPU-seconds and 1 MiB of temporary files for all of them."""
    for number, upload in enumerate(uploads):
        if isinstance(upload, bytes):
            (folder / str(number)).write_bytes(upload)
        else:
            upload(folder / str(number))
    before = set(folder.iterdir())
    command = [sys.executable, "-c", CAPPED_INGEST, *map(str, range(len(uploads)))]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)
    assert (done.returncode, set(folder.iterdir())) == (0, before), done.stderr
    return [" ".join(json.loads(line)) for line in done.stdout.splitlines()]


def looping_folder(path):
    path.mkdir()
    for name in "ab":
        (path / name).symlink_to(path)


def test_each_limit_refuses_within_a_cap_on_memory_and_time(tmp_path):
    image = "0001_c1s1_0_00.jpg"
    cases = [
        (zip_of_many(archives.MAX_ENTRIES + 1000), "limit of 2,000,000 files"),
        (gzip.compress(tar_header("a.jpg", 201 * 2**30)), "200 GiB unpacked"),
        (gzip.compress(tar_header("a.jpg", 2**30)), "200 times its size"),
        (gzip.compress(tar_header("name", 2**32, tarfile.GNUTYPE_LONGNAME)), "limit of 65,536 bytes"),
        (tar_header("a.jpg") + b"?" * 512 + tar_header("b.jpg") + bytes(1024), "broken"),
        (tar_header("pax", 0, tarfile.XHDTYPE) * 2000, "broken"),
        (tar_header("a.jpg") + tar_header("b.jpg", -512), "broken"),
        (tar_header("a.jpg", 0, tarfile.SYMTYPE), "is a link"),
        (zipped({"../a.jpg": picture()}), "leaves the archive"),
        (zipped({"a/" * 33 + image: picture()}), "limit of 32 folders"),
        (zipped({"a" * 1024 + image: picture()}), "1,024 bytes"),
        (looping_folder, "link that loops"),
        (zipped({image: saved(Image.new("1", (9000, 9000)), "PNG")}), "limit of 25,000,000 pixels"),
        (compressed({image: bytes(33 * MIB)}, zipfile.ZIP_DEFLATED), "limit of 33,554,432"),
        (understated(zipfile.ZIP_DEFLATED), "damaged inside the archive"),
    ]
    uploads, causes = zip(*cases, strict=True)
    for refusal, cause in zip(refusals_under_caps(tmp_path, uploads), causes, strict=True):
        assert cause in refusal


@pytest.mark.slow
def test_a_bzip2_member_is_not_inflated_past_its_stated_size(tmp_path):
    assert "damaged inside the archive" in refusals_under_caps(tmp_path, [understated(zipfile.ZIP_BZIP2)])[0]


def test_folders_count_as_entries(monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 5)
    with pytest.raises(DataError, match="limit of 5 files"):
        contents(tar_header("folder", 0, tarfile.DIRTYPE) * 6 + bytes(1024))

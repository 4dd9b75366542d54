"""Small uploads, made in memory."""

import io
import tarfile
import zipfile
from functools import partial

import numpy as np
from PIL import Image

from reidloop_engine.data.archives import File


def picture(seed=0, size=(16, 32), format="JPEG"):
    pixels = np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    return saved(Image.fromarray(pixels), format)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pictures(paths):
    return {path: picture(seed) for seed, path in enumerate(paths)}


def empty_files(paths, others=None):
    """An upload that can be listed, but not decoded."""
    contents = dict.fromkeys(paths, b"") | (others or {})
    return {
        path: File(len(content), partial(io.BytesIO, content)) for path, content in sorted(contents.items())
    }


def person_folders(people=10, cameras=("c1", "c2"), shots=2, first=0):
    return pictures(
        f"p{person}/{camera}/{shot}.jpg"
        for person in range(first, first + people)
        for camera in cameras
        for shot in range(shots)
    )


def read_folder(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


def write_folder(files, root):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()

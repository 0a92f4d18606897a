"""Images are known by their bytes, whatever they are called and wherever they lie."""

import os
from collections.abc import Container, Sequence

import numpy as np
import xxhash

from mmdet_diou.annotations.memory import PathLike, remembered_for_each

# Among a million images, two agree in so many digits once in 40 million data sets.
MARK_DIGITS = 16
_CHUNK_BYTES = 1 << 20


def digests(paths: Sequence[PathLike | None]) -> list[str | None]:
    """32 hexadecimal digits for each file's whole content; ``None`` where it cannot be read.

    Stored runs hold these, so the hash function is part of their format.
    """
    given = [path for path in paths if path is not None]
    found = iter(remembered_for_each("digest", given, lambda names: map(_digest, names)))
    return [None if path is None else next(found) for path in paths]


def marks(paths: Sequence[PathLike | None]) -> list[str | None]:
    """The first digits of each digest, by which runs and checkpoints list images."""
    return [found and found[:MARK_DIGITS] for found in digests(paths)]


def is_unlisted(paths: Sequence[PathLike | None], listed: Container[str]) -> np.ndarray:
    """Whether each file's mark is absent from ``listed``."""
    if not listed:
        return np.ones(len(paths), bool)
    return np.array([mark not in listed for mark in marks(paths)], bool)


def _digest(path: str) -> str | None:
    if not os.path.isfile(path):  # reading a pipe would never end
        return None
    digest = xxhash.xxh3_128()
    try:
        with open(path, "rb", buffering=0) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()

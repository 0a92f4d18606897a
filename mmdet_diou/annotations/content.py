"""Images are known by their bytes, whatever they are called and wherever they lie."""

import os
from collections.abc import Sequence

import xxhash

from mmdet_diou.annotations.memory import PathLike, remembered_for_each

_CHUNK_BYTES = 1 << 20


def digests(paths: Sequence[PathLike | None]) -> list[str | None]:
    """32 hexadecimal digits for each file's whole content; ``None`` where it cannot be read.

    Stored runs hold these, so the hash function is part of their format.
    """
    given = [path for path in paths if path is not None]
    found = iter(remembered_for_each("digest", given, lambda names: map(_digest, names)))
    return [None if path is None else next(found) for path in paths]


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

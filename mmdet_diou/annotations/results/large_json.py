"""A large COCO results file straight into arrays, by DuckDB's parser.

Making a Python object of each detection takes longer than scoring them all. This reads only a
sound list of detections. Any other file is left to :mod:`.coco`, which can say what is wrong.
"""

import functools
import glob
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.reading import MAX_JSON_BYTES
from mmdet_diou.annotations.results.written import Column

Keys = tuple[str, ...]  # that of an id, and then those of names

# A smaller file is parsed in the time that it takes to import and start DuckDB.
LEAST_BYTES = 6 << 20
_LARGEST_EXACT_ID = 2**53
# DuckDB would read the name "007" as the number 7.
_ID_IN_QUOTES = re.compile(rb'_id"\s*:\s*"')


def read(
    path: Path, image_keys: Keys, class_keys: Keys
) -> tuple[NDArray[np.float64], NDArray[np.float64], Column, Column] | None:
    """The boxes, the scores, and each group of keys as tuples; or None for another kind of file."""
    if not (path.is_file() and LEAST_BYTES <= path.stat().st_size <= MAX_JSON_BYTES):
        return None
    groups = (image_keys, class_keys)
    with path.open("rb") as stream:
        has_quoted_ids = _ID_IN_QUOTES.search(stream.read(1 << 16))
    # Most files have nothing but numbers, which are far quicker to hand over than text.
    if not has_quoted_ids and (found := _select(path, groups, "DOUBLE", *map(_as_number, groups))):
        images, classes = map(_numbered, found[5:], groups)
    elif found := _select(path, groups, "JSON", *map(_as_text, groups)):
        images, classes = (Column.of(texts.tolist()).map(_decode) for texts in found[5:])
        if any(
            isinstance(row[0], bool | list | dict) for row in images.distinct + classes.distinct
        ):
            return None
    else:
        return None
    return np.stack(found[:4], axis=1), found[4], images, classes


@functools.cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(
        config={"threads": 2, "autoinstall_known_extensions": False, "temp_directory": ""}
    )


def _select(path: Path, groups: tuple[Keys, ...], id_type: str, *more: str) -> list[NDArray] | None:
    """The four sides, the score and ``more``; None unless every row has them all."""
    import duckdb

    types = {key: "JSON" if n else id_type for keys in groups for n, key in enumerate(keys)}
    types |= {"bbox": "DOUBLE[4]", "score": "DOUBLE"}
    # In the query itself, since one with parameters hands its result over more slowly.
    name = glob.escape(str(path.absolute())).replace("'", "''")
    query = f"""
        SELECT bbox[1], bbox[2], bbox[3], bbox[4], score, {", ".join(more)}
        FROM read_json('{name}', columns = {types}, format = 'array', records = true,
            compression = 'uncompressed', hive_partitioning = false)
    """
    try:
        with _database().cursor() as cursor:
            found = cursor.sql(query).fetchnumpy()
    except (duckdb.Error, UnicodeError):
        return None
    return None if any(map(np.ma.is_masked, found.values())) else list(found.values())


def _as_number(keys: Keys) -> str:
    """The id, where it is a whole number with no name beside it. Else the query stops."""
    id_, *names = (f'"{key}"' for key in keys)
    tests = [f"{id_} = floor({id_})", f"abs({id_}) < {_LARGEST_EXACT_ID}"]
    tests += [f"{name} IS NULL" for name in names]
    return f"CASE WHEN {' AND '.join(tests)} THEN {id_} ELSE error('not a plain id') END"


def _numbered(values: NDArray[np.float64], keys: Keys) -> Column:
    ids = values.astype(np.int64)
    if len(ids) and ids.min() >= 0 and ids.max() < 4 * len(ids):  # counting is quicker than sorting
        is_used = np.bincount(ids) > 0
        distinct, codes = np.flatnonzero(is_used), (is_used.cumsum() - 1)[ids]
    else:
        distinct, codes = np.unique(ids, return_inverse=True)
    unnamed = (None,) * (len(keys) - 1)
    return Column([(id_, *unnamed) for id_ in distinct.tolist()], codes)


def _as_text(keys: Keys) -> str:
    values = (f"""coalesce("{key}"::VARCHAR, 'null')""" for key in keys)
    return f"concat_ws(',', {', '.join(values)})"


def _decode(text: str) -> tuple:
    return id_and_texts(json.loads(f"[{text}]"))


def id_and_texts(values: Sequence[Any]) -> tuple:
    """The id, and each further value if it is text, which alone can be a name."""
    return values[0], *(value if isinstance(value, str) else None for value in values[1:])

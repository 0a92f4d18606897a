"""What the name of a folder or a list says: which split it is, and which data it holds."""

import re
from collections.abc import Sequence
from functools import lru_cache

# Where two such folders compete, the earlier name wins.
LABEL_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels", "jsons", "json")
IMAGE_FOLDERS = ("jpegimages", "images", "pngimages", "image", "imgs", "img")

_ROLES = {
    "trainval": "trainval",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
# Words for the kind of file, which say nothing of which data it is. They may end another word.
_KIND = re.compile(
    r"^(ann|annos?|jpe?g|png|txt|ids)$|(jpeg|png)?(images?|imgs?)$"
    r"|(annotations?|labels?|xmls?|jsons?|lists?|files|(data)?set|data)$"
)
_MASKS = re.compile(r"segmentation(class|object)|masks?$", re.IGNORECASE)


@lru_cache(maxsize=1 << 16)
def _words(name: str) -> tuple[str, ...]:
    words = (_KIND.sub("", word) for word in re.findall(r"[a-z]+|\d+|[^\W\da-z_]+", name.lower()))
    return tuple(_ROLES.get(word, word) for word in words if word)


def split_role(name: str) -> str | None:
    """``train``, ``val``, ``trainval`` or ``test``, where a word of the name says which."""
    roles = {word for word in _words(name) if word in _ROLES}
    if roles == {"train", "val"}:
        return "trainval"
    return roles.pop() if len(roles) == 1 else None


def is_plain_split(name: str) -> bool:
    """Whether a name says a split and no more: ``val2017``, ``train_images``, not ``test_rig``."""
    return bool(split_role(name)) and all(w in _ROLES or w.isdigit() for w in _words(name))


def nearest_split(parts: Sequence[str]) -> int | None:
    """Which of a path's folders names its split: the last plain one, or else the last at all."""
    named = [index for index, part in enumerate(parts) if split_role(part)]
    return max(named, key=lambda index: (is_plain_split(parts[index]), index), default=None)


def role_of(parts: Sequence[str]) -> str | None:
    index = nearest_split(parts)
    return None if index is None else split_role(parts[index])


def place(parts: Sequence[str]) -> tuple[str, ...]:
    """The same for a folder of labels and for that of their images.

    So for ``labels/val`` and ``images/val``, or ``Validation_Annotations`` and ``val_images``.
    """
    return tuple(word for part in parts for word in _words(part))


def home(parts: Sequence[str]) -> int | None:
    """Which of a path's folders is one such as ``Annotations``, or else such as ``images``."""
    names = [part.lower() for part in parts]
    found = (n for kind in (LABEL_FOLDERS, IMAGE_FOLDERS) for n, p in enumerate(names) if p in kind)
    return next(found, None)


def rank(parts: Sequence[str], names: Sequence[str]) -> int:
    """How early among ``names`` one of a path's folders is."""
    return min((names.index(p.lower()) for p in parts if p.lower() in names), default=len(names))


def holds_masks(parts: Sequence[str]) -> bool:
    """Masks are named as their images are."""
    return any(map(_MASKS.match, parts))

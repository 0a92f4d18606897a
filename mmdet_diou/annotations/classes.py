"""Classes are matched by name, never by position or id, across splits, files and configs."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mmdet_diou.annotations.forms import Annotations, Problem
from mmdet_diou.annotations.reading import clean_name
from mmdet_diou.errors import UserError, suggest

# Each class, with the files that name it (once for each object).
ClassFiles = Mapping[str, Sequence[str]]


def case_conflicts(found: ClassFiles, wanted: Sequence[str] = ()) -> list[Problem]:
    """Files whose class differs only by case or spacing from a wanted one, or a commoner one."""

    def plain(name: str) -> str:
        return " ".join(name.casefold().split())

    commonest_last = sorted(reversed(list(found)), key=lambda name: len(found[name]))
    known = {plain(name): name for name in wanted or commonest_last}
    listed, problems = set(wanted), []
    for name, files in found.items():
        if name not in listed and (other := known.get(plain(name), name)) != name:
            how = "case" if name.casefold() == other.casefold() else "its spaces"
            message = (
                f"the class {name!r} differs only by {how} from {other!r}. "
                "Spell them alike, or name both in the list of classes if they are two."
            )
            problems += [Problem(file, message) for file in dict.fromkeys(files)]
    return problems


def distinct_names(numbered: Sequence[tuple[str, int | str]]) -> dict[str, int | str]:
    """Each class with its id. Two of one name stay apart, as ``crane (1)`` and ``crane (2)``."""
    uses = Counter(name for name, _ in numbered)
    return {name if uses[name] == 1 else f"{name} ({id_})": id_ for name, id_ in numbered}


def as_class_names(classes: str | Sequence[str]) -> tuple[str, ...]:
    """A lone string is one class: ``("cat")`` in a config is a string, not a tuple."""
    given = [classes] if isinstance(classes, str) else classes
    names = tuple(clean_name(str(name)) for name in given)
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise UserError(f"The list of classes names {repeated[0]!r} twice. Name each once.")
    if not names:
        raise UserError("The list of classes is empty. Name a class, or leave the list out.")
    return names


def refuse_mistyped(wanted: Sequence[str], found: ClassFiles, where: str) -> None:
    """A class that the data lacks is let through, unless it looks like one that is not wanted."""
    unwanted = sorted(found.keys() - wanted)
    absent = [name for name in wanted if name not in found]
    for name in absent:
        if unwanted and (len(absent) == len(wanted) or difflib.get_close_matches(name, unwanted)):
            raise UserError(f"{where} has no class {name!r}. {suggest(name, unwanted)}")


def relabel(
    annotations: Annotations, classes: Sequence[str], ids: Mapping[str, int | str]
) -> Annotations:
    """The objects of ``classes``, labelled in that order. A class with no id goes by its name."""
    positions = {name: label for label, name in enumerate(classes)}
    new_labels = np.array([positions.get(name, -1) for name in annotations.classes], np.int64)
    labels = new_labels[annotations.labels]
    return replace(
        annotations,
        classes=tuple(classes),
        category_ids=tuple(ids.get(name, name) for name in classes),
        labels=labels,
        image_sizes=annotations.image_sizes.copy(),
        unlisted=tuple((name, id_) for name, id_ in ids.items() if name not in positions),
    ).select_objects(labels >= 0)

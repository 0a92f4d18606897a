"""All that the rest of the package knows of a format of annotations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.folders import Tree
from mmdet_diou.annotations.layout import Layout


@dataclass(frozen=True)
class Format:
    name: str
    protocol: str  # by which it is scored, unless another is asked for
    ignored: str  # its word for an object that need not be found
    # Whether its files give the images ids. If not, an image's id is its name.
    has_ids: bool
    # Whether its files list and number the classes. If not, the classes are the names that its
    # objects have, in alphabetical order and numbered from 1.
    lists_classes: bool
    # Its annotations in a tree; with the path of one file, only those that this file stands for.
    find: Callable[[Tree, str | None], Layout | None]
    file_suffixes: tuple[str, ...]  # of the files that can be given in place of a folder
    # A box as its files write it, from its corners and its image's width and height.
    write_box: Callable[[NDArray[np.float64], NDArray[np.int64]], Sequence[float]]
    # Classes that detectors of this format know, even where a part of the data lacks some.
    standard_classes: tuple[str, ...] = ()

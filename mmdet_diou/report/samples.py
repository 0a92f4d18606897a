"""A data set's own boxes on its images, to see that they were read as they were drawn."""

from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.annotations.results.devkit import file_safe
from mmdet_diou.annotations.survey import Survey
from mmdet_diou.files import atomic_writer
from mmdet_diou.output import OutputFolder
from mmdet_diou.report.drawing import class_colour, draw_boxes

# A split, and an image's index in it.
_Sample = tuple[str, int, ImageFile]


def _choose(survey: Survey, count: int) -> list[_Sample]:
    """Images from each split in turn, each once: rotated photos first, then in a seeded order."""
    queues = []
    for name, check in survey.checks.items():
        order = np.random.default_rng(0).permutation(len(check.images)).tolist()
        own = [(name, n, image) for n in order if isinstance(image := check.images[n], ImageFile)]
        queues.append(sorted(own, key=lambda sample: sample[2].orientation == 1))
    distinct: dict[Path, _Sample] = {}
    for sample in filter(None, chain.from_iterable(zip_longest(*queues))):
        distinct.setdefault(sample[2].path, sample)
    return list(islice(distinct.values(), count))


def draw_samples(survey: Survey, count: int, folder: OutputFolder) -> list[Path]:
    """Save up to ``count`` pictures in ``folder``, and return their paths."""
    colours = {name: class_colour(n) for n, name in enumerate(survey.dataset.class_files)}
    mark = f" ({FORMATS[survey.dataset.format].ignored})"
    samples = {
        file_safe(f"{name[:60]}_{index}_{image.path.stem[:40]}.jpg"): (name, index, image)
        for name, index, image in _choose(survey, count)
    }
    folder.claim(samples)
    folder.remove(set(folder.files()) - set(samples))
    paths = []
    for file, (name, index, image) in samples.items():
        split = survey.dataset.read(name)
        rows = np.flatnonzero(split.image_indices == index)
        names = [split.classes[label] for label in split.labels[rows]]
        captions = [
            text + mark * bool(split.ignored[row]) for text, row in zip(names, rows, strict=True)
        ]
        picture = draw_boxes(image.read(), split.boxes[rows], captions, [colours[n] for n in names])
        paths.append(folder.path / file)
        with atomic_writer(paths[-1]) as stream:
            picture.save(stream, "JPEG", quality=92, subsampling=0)
    return paths

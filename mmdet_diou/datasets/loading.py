"""Load each image once, in the frame of its boxes, and keep small data sets in memory."""

import copy
import pickle
from collections.abc import Callable, Hashable
from itertools import takewhile
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets.transforms import LoadAnnotations, Resize
from torch.utils.data import get_worker_info

Results = dict[str, Any]

_CACHE_BYTES = 1 << 30


class _SampleCache:
    """Shared by the runs of one process. When full it keeps what it has: an epoch visits every
    image once, so replacing the oldest would never hit."""

    def __init__(self) -> None:
        self._samples: dict[Hashable, Results] = {}
        self._bytes = 0

    def get(self, key: Hashable, load: Callable[[], Results]) -> Results:
        if key not in self._samples:
            sample = load()
            if self._bytes + sample["img"].nbytes > _CACHE_BYTES:
                return sample
            self._samples[key] = sample
            self._bytes += sample["img"].nbytes
        # Later transforms change images and boxes in place.
        return {
            name: value.clone() if hasattr(value, "clone") else copy.copy(value)
            for name, value in self._samples[key].items()
        }


_CACHE = _SampleCache()


class CachedLoading:
    """Stands for ``LoadImageFromFile`` and the steps after it that draw no random number.

    mmcv's loader turns every photo by its EXIF tag, also where the boxes were drawn unturned.
    """

    def __init__(self, loader: LoadImageFromFile, steps: list[Callable], keep: bool) -> None:
        self._keep = keep
        self._dtype = np.float32 if loader.to_float32 else np.uint8
        self._steps = steps
        self._description = repr([self._dtype, *((type(s), vars(s)) for s in steps)])

    def _load(self, results: Results) -> Results:
        image = cv2.cvtColor(results["image_file"].read(), cv2.COLOR_RGB2BGR)
        shape = image.shape[:2]
        results.update(img=image.astype(self._dtype, copy=False), img_shape=shape, ori_shape=shape)
        for step in self._steps:
            results = step(results)
        return results

    def __call__(self, results: Results) -> Results:
        # A loader's worker ends with the epoch, and its cache with it.
        if not self._keep or get_worker_info():
            return self._load(results)
        status = results["image_file"].path.stat()
        key = (self._description, status.st_mtime_ns, status.st_size, pickle.dumps(results))
        return _CACHE.get(key, lambda: self._load(results))


def with_cached_loading(transforms: list[Callable], keep: bool = True) -> list[Callable]:
    """The same pipeline, its fixed beginning replaced by one ``CachedLoading``."""
    loader: Any = transforms[0] if transforms else None
    if type(loader) is not LoadImageFromFile or loader.color_type != "color":
        return transforms
    fixed = list(takewhile(lambda step: type(step) in (LoadAnnotations, Resize), transforms[1:]))
    return [CachedLoading(loader, fixed, keep), *transforms[1 + len(fixed) :]]

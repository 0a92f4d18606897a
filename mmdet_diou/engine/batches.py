"""How many images make an optimiser step, and loaders whose batches do not depend on workers."""

import multiprocessing
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from mmdet_diou.errors import UserError

_MOST_WORKERS = 8
_SAMPLES_BEFORE_A_MOSAIC = 4  # with fewer in its cache, CachedMosaic does nothing


def settle_batch(cfg: Any, processes: int) -> list[str]:
    """Share ``total_batch_size`` among the processes, and accumulate what they cannot hold.

    A batch size or accumulation of the user's stays as it is. Returns what they should be told.
    """
    total, loader = cfg.get("total_batch_size"), cfg.train_dataloader
    counts = {
        "total_batch_size": total,
        "train_dataloader.batch_size": loader.get("batch_size"),
        "optim_wrapper.accumulative_counts": cfg.optim_wrapper.get("accumulative_counts"),
    }
    for key, value in counts.items():
        if value is not None and (not isinstance(value, int) or value < 1):
            raise UserError(f"{key} must be a whole number from 1, not {value!r}.")
    if not total or cfg.get("auto_scale_lr", {}).get("enable"):
        return []
    _, batch, accumulated = counts.values()
    batch, total_is_users = batch or 1, cfg.set_by_user("total_batch_size")
    # No preset's batch is above its total, so such a one is the user's, also in a stored config.
    batch_is_users = cfg.set_by_user("train_dataloader.batch_size") or (
        batch > total and not total_is_users
    )
    if not batch_is_users:
        batch = loader.batch_size = min(batch, max(1, total // processes))
    accumulated = accumulated or max(1, total // (batch * processes))
    cfg.optim_wrapper.accumulative_counts = accumulated
    actual = batch * processes * accumulated
    if actual == total:
        return []
    product = f"{processes} process(es) × batch_size {batch} × accumulative_counts {accumulated}"
    if total_is_users or not (batch_is_users or counts["optim_wrapper.accumulative_counts"]):
        raise UserError(
            f"total_batch_size is {total}, but {product} is {actual}. Change either, or set "
            "total_batch_size=None."
        )
    return [
        f"A step has {actual} images ({product}), where the learning rate is meant for {total}. "
        "auto_scale_lr.enable=True scales it to the loaders' batches."
    ]


def _start_method() -> str:
    """Where none is set, the one that mmengine's Runner sets, which is not Python's default."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()
    return multiprocessing.get_start_method(True) or ("fork" if can_fork else "spawn")


def loader_defaults(device: str) -> dict[str, Any]:
    """For a loader whose config does not say: workers feed a GPU, and would only crowd a CPU."""
    # Where workers are not forked, each would import torch and mmdet anew in every epoch.
    if device != "cuda" or _start_method() != "fork":
        return {"num_workers": 0, "pin_memory": device == "cuda"}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = (cores or 1) // max(1, torch.cuda.device_count())
    return {"num_workers": min(_MOST_WORKERS, max(1, share - 1)), "pin_memory": True}


class RepeatableLoader:
    """Stands for a ``DataLoader``, and loads each batch under a seed of its own.

    torch seeds each worker once, so that a sample's augmentation depends on which worker gets it.
    """

    def __init__(self, loader: DataLoader, rank: int) -> None:
        self._loader, self._rank = loader, rank

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        loader, entropy = self._loader, [np.random.randint(1 << 31), self._rank]
        orders = (
            (int(np.random.SeedSequence([*entropy, number]).generate_state(1)[0]), indices)
            for number, indices in enumerate(loader.batch_sampler or ())
        )
        kept = ("num_workers", "pin_memory", "prefetch_factor", "timeout", "worker_init_fn")
        context = loader.multiprocessing_context or _start_method()
        return iter(
            DataLoader(
                _Batches(loader.dataset, loader.collate_fn),
                batch_size=None,
                sampler=orders,
                collate_fn=_as_it_is,
                multiprocessing_context=context if loader.num_workers else None,
                **{key: getattr(loader, key) for key in kept},
            )
        )


def _as_it_is(batch: Any) -> Any:
    return batch


def _sample_caches(dataset: Any) -> list[list]:
    """``CachedMosaic`` and its kin mix in earlier samples, which differ from worker to worker."""
    pipeline = getattr(dataset, "pipeline", ())
    steps = getattr(pipeline, "transforms", pipeline)
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", ())
    own = [step.results_cache for step in steps if hasattr(step, "results_cache")]
    return own + [cache for each in inner for cache in _sample_caches(each)]


class _Batches(Dataset):
    def __init__(self, dataset: Any, collate: Any) -> None:
        self._dataset, self._collate = dataset, collate
        self._caches = _sample_caches(dataset)

    def __getitem__(self, order: tuple[int, list[int]]) -> Any:
        seed, indices = order
        # With no workers this runs between the model's own draws, which it must not disturb.
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            self._refill_caches()
            return self._collate([self._dataset[index] for index in indices])
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])

    def _refill_caches(self) -> None:
        for cache in self._caches:
            cache.clear()
        for _ in range(_SAMPLES_BEFORE_A_MOSAIC if self._caches else 0):
            self._dataset[random.randrange(len(self._dataset))]

"""The priors of all levels as one list, and reading a head's output maps at a few of them.

A step needs the outputs of a few hundred priors out of hundreds of thousands. Reading those in
place, instead of first flattening every map, leaves one pass over the maps: their gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import AnchorGenerator, anchor_inside_flags
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor


@dataclass(frozen=True, eq=False)
class PriorGrid:
    """N priors in mmdet's order: by level, then row, column and anchor."""

    generator: AnchorGenerator
    map_sizes: tuple[tuple[int, int], ...]
    boxes: Tensor  # (N, 4)
    levels: Tensor  # (N,)
    cells: Tensor  # (N,) row * width + column
    anchors: Tensor  # (N,) within the cell
    cell_corners: Tensor  # (2, N): x and y in pixels
    level_starts: Tensor  # (levels + 1,), ending with N
    level_sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.boxes)


def prior_grid(generator: AnchorGenerator, maps: Sequence[Tensor]) -> PriorGrid:
    """The priors under a head's (B, C, H, W) output maps."""
    return _prior_grid(generator, tuple(tuple(each.shape[-2:]) for each in maps), maps[0].device)


# Enough for YOLOv3's ten input sizes; Faster R-CNN's grids, of 15 MB each, are rarely met twice.
@lru_cache(maxsize=12)
def _prior_grid(
    generator: AnchorGenerator, map_sizes: tuple[tuple[int, int], ...], device: torch.device
) -> PriorGrid:
    boxes = [get_box_tensor(level) for level in generator.grid_priors(map_sizes, device=device)]
    tables = []
    for level, (rows, columns) in enumerate(map_sizes):
        stride_x, stride_y = generator.strides[level]
        counts = rows, columns, generator.num_base_priors[level]
        ranges = [torch.arange(count, device=device) for count in counts]
        y, x, anchors = torch.meshgrid(ranges, indexing="ij")
        fields = torch.full_like(x, level), y * columns + x, anchors, x * stride_x, y * stride_y
        tables.append(torch.stack(fields).flatten(1).long())
    table, sizes = torch.cat(tables, 1), tuple(map(len, boxes))
    starts = torch.tensor([0, *accumulate(sizes)], device=device)
    levels, cells, anchors = table[:3]
    return PriorGrid(
        generator, map_sizes, torch.cat(boxes), levels, cells, anchors, table[3:], starts, sizes
    )


def usable_priors(grid: PriorGrid, batch_img_metas: Sequence[dict], border: int) -> Tensor:
    """(B, N): the priors that lie on each image, not on the padding that fills up its batch.

    Unless ``border`` is negative, they also reach no further than that outside the image.
    """
    shapes = [(*meta["pad_shape"][:2], *meta["img_shape"][:2]) for meta in batch_img_metas]
    distinct = torch.tensor(shapes[:1] if len(set(shapes)) == 1 else shapes)
    pad_height, pad_width, *size = distinct.to(grid.boxes.device, non_blocking=True).split(1, 1)
    x, y = grid.cell_corners
    usable = anchor_inside_flags(grid.boxes, (x < pad_width) & (y < pad_height), size, border)
    return usable.expand(len(shapes), -1)


class Slots(NamedTuple):
    """Distinct (image, prior) pairs, and where they lie in the output maps."""

    images: Tensor
    priors: Tensor
    by_level: list[tuple[Tensor, Tensor, Tensor]]  # each level's images, anchors and cells
    places: Tensor | None = None  # of each pair among those of `by_level`, if in another order


def select_slots(
    grid: PriorGrid, num_images: int, images: Tensor, priors: Tensor, wanted: Tensor | None
) -> tuple[Slots, Tensor]:
    """The ``wanted`` pairs as slots, ordered by prior, and each one's flat index among those given.

    This costs one host synchronisation.
    """
    keys = images.add(priors, alpha=num_images)
    if wanted is not None:
        keys = torch.where(wanted, keys, len(grid) * num_images)
    keys, order = keys.flatten().sort(stable=True)
    bounds = torch.searchsorted(keys, grid.level_starts * num_images).tolist()
    keys = keys[: bounds[-1]]
    images, priors = keys % num_images, keys // num_images
    counts = [stop - start for start, stop in pairwise(bounds)]
    indices = (index.split(counts) for index in (images, grid.anchors[priors], grid.cells[priors]))
    return Slots(images, priors, list(zip(*indices, strict=True))), order[: bounds[-1]]


def slots_by_image(grid: PriorGrid, wanted: Tensor) -> tuple[Slots, list[int]]:
    """Where a (B, N) mask is true, image by image, and how many slots each image has."""
    images, priors = wanted.nonzero().unbind(1)
    by_prior, order = select_slots(grid, len(wanted), images, priors, None)
    places = torch.empty_like(order)
    places[order] = torch.arange(len(order), device=order.device)
    counts = images.bincount(minlength=len(wanted)).tolist()
    return Slots(images, priors, by_prior.by_level, places), counts


def by_anchor(level_map: Tensor, width: int) -> Tensor:
    """A (B, A * width, H, W) map as (B, A, width, H * W): a view in either memory format."""
    batch, channels, rows, columns = level_map.shape
    return level_map.reshape(batch, channels // width, width, rows * columns)


def in_prior_order(levels: Sequence[Tensor]) -> Tensor:
    """Each level's (B, A, H * W) values as one (B, N) tensor."""
    return torch.cat([level.transpose(1, 2).flatten(1) for level in levels], 1)


def at_least_float32(values: Tensor) -> Tensor:
    """Half precision places a box only to within several pixels, and its areas overflow."""
    return values.float() if values.element_size() < 4 else values


def read_channel(maps: Sequence[Tensor], width: int, channel: int) -> Tensor:
    """One of each prior's ``width`` outputs, as (B, N)."""
    return _channel([by_anchor(level_map, width) for level_map in maps], channel)


def _channel(views: Sequence[Tensor], channel: int) -> Tensor:
    return at_least_float32(in_prior_order([view[:, :, channel] for view in views]))


def read_slots(maps: Sequence[Tensor], width: int, slots: Slots) -> Tensor:
    """All ``width`` outputs of each slot, as (slots, width)."""
    return read_slots_and_channel(maps, width, slots, None)[0]


def read_slots_and_channel(
    maps: Sequence[Tensor], width: int, slots: Slots, channel: int | None
) -> tuple[Tensor, Tensor]:
    """:func:`read_slots` and :func:`read_channel`, with one gradient for each map, not a sum."""
    rows, dense = _Read.apply(slots, width, channel, *maps)
    return rows if slots.places is None else rows.index_select(0, slots.places), dense


class _Read(torch.autograd.Function):
    """Indexing whose gradient keeps each map's memory format, and is the same on every run."""

    @staticmethod
    def forward(
        ctx: Any, slots: Slots, width: int, channel: int | None, *maps: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        ctx.slots, ctx.width, ctx.channel = slots, width, channel
        ctx.layouts = [(each.shape, each.dtype, _memory_format(each)) for each in maps]
        views = [by_anchor(level_map, width) for level_map in maps]
        rows = [
            view[images, anchors, :, cells]
            for view, (images, anchors, cells) in zip(views, slots.by_level, strict=True)
        ]
        dense = None if channel is None else _channel(views, channel)
        return at_least_float32(torch.cat(rows)), dense

    @staticmethod
    def backward(ctx: Any, rows_grad: Tensor, dense_grad: Tensor) -> tuple[Tensor | None, ...]:
        level_grads = rows_grad.split([len(images) for images, _, _ in ctx.slots.by_level])
        grads, views = [], []
        for (shape, dtype, memory_format), (images, anchors, cells), level_grad in zip(
            ctx.layouts, ctx.slots.by_level, level_grads, strict=True
        ):
            grad = torch.empty(
                shape, dtype=dtype, device=rows_grad.device, memory_format=memory_format
            ).zero_()
            view = by_anchor(grad, ctx.width)
            view[images, anchors, :, cells] = level_grad.to(dtype)
            grads.append(grad)
            views.append(view)
        if ctx.channel is not None:
            levels = dense_grad.split([view.shape[1] * view.shape[3] for view in views], dim=1)
            for view, level in zip(views, levels, strict=True):
                view[:, :, ctx.channel].add_(level.unflatten(1, (-1, view.shape[1])).mT)
        return None, None, None, *grads


def is_channels_last(level_map: Tensor) -> bool:
    return level_map.stride(1) == 1


def _memory_format(level_map: Tensor) -> torch.memory_format:
    return torch.channels_last if is_channels_last(level_map) else torch.contiguous_format

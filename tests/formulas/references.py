"""The later losses in plain torch, written from their papers and sharing no code with ours.

They are for proper boxes (..., 4). The benchmarks use them too.
"""

import math
from functools import cached_property

import torch


class Plain:
    """The terms of a prediction and a target. Capitals are the target's."""

    def __init__(self, pred, target):
        self.pred, self.target = pred, target
        self.w, self.h = (pred[..., 2:] - pred[..., :2]).unbind(-1)
        self.W, self.H = (target[..., 2:] - target[..., :2]).unbind(-1)
        offset = (pred[..., :2] + pred[..., 2:] - target[..., :2] - target[..., 2:]) / 2
        self.dx, self.dy = offset.unbind(-1)
        span = pred[..., 2:].maximum(target[..., 2:]) - pred[..., :2].minimum(target[..., :2])
        self.cw, self.ch = span.unbind(-1)
        side = pred[..., 2:].minimum(target[..., 2:]) - pred[..., :2].maximum(target[..., :2])
        shared_w, shared_h = side.clamp(min=0).unbind(-1)
        shared = shared_w * shared_h
        self.union = self.w * self.h + self.W * self.H - shared
        self.iou = shared / self.union
        self.rho2, self.c2 = self.dx**2 + self.dy**2, self.cw**2 + self.ch**2

    @cached_property
    def aspect(self):
        v = 4 / math.pi**2 * (torch.atan(self.W / self.H) - torch.atan(self.w / self.h)) ** 2
        return (v / (1 - self.iou + v)).detach() * v

    def omega(self, theta, b=1, a=1):
        wide = (self.w - self.W).abs() / self.w.maximum(self.W)
        high = (self.h - self.H).abs() / self.h.maximum(self.H)
        return (1 - torch.exp(-b * wide)) ** theta + (1 - torch.exp(-a * high)) ** theta


def iou(p):
    return 1 - p.iou


def giou(p):
    return 2 - p.iou - p.union / (p.cw * p.ch)


def diou(p):
    return 1 - p.iou + p.rho2 / p.c2


def ciou(p, alpha_gate=False):
    return diou(p) + (p.aspect * (p.iou > 0.5) if alpha_gate else p.aspect)


def eiou(p):
    return diou(p) + (p.w - p.W) ** 2 / p.cw**2 + (p.h - p.H) ** 2 / p.ch**2


def focal_eiou(p, gamma=0.5):
    return p.iou.detach() ** gamma * eiou(p)


def siou(p, theta=4):
    sine = p.dx.abs().minimum(p.dy.abs()) / p.rho2.sqrt()
    gamma = 2 - (1 - 2 * torch.sin(torch.asin(sine) - math.pi / 4) ** 2)
    delta = 2 - torch.exp(-gamma * (p.dx / p.cw) ** 2) - torch.exp(-gamma * (p.dy / p.ch) ** 2)
    return 1 - p.iou + (delta + p.omega(theta)) / 2


def wiou_v1(p):
    return torch.exp(p.rho2 / p.c2.detach()) * (1 - p.iou)


def wiou(p, alpha=1.7, delta=2.7, momentum=0.01, mean=1.0):
    beta = (1 - p.iou).detach() / mean
    return beta / (delta * alpha ** (beta - delta)) * wiou_v1(p)


def alpha_ciou(p, power=3):
    return 1 - p.iou**power + (p.rho2 / p.c2) ** power + p.aspect**power


def inner_ciou(p, ratio=0.7):
    def scaled(box):
        centre, half = (box[..., :2] + box[..., 2:]) / 2, ratio * (box[..., 2:] - box[..., :2]) / 2
        return torch.cat([centre - half, centre + half], -1)

    return 1 - Plain(scaled(p.pred), scaled(p.target)).iou + p.rho2 / p.c2 + p.aspect


def shape_iou(p, scale=0):
    a, b = (2 * side**scale / (p.W**scale + p.H**scale) for side in (p.W, p.H))
    return 1 - p.iou + (b * p.dx**2 + a * p.dy**2) / p.c2 + p.omega(4, b, a) / 2


def nwd(p, constant=12.8):
    return 1 - torch.exp(-(p.rho2 + ((p.w - p.W) ** 2 + (p.h - p.H) ** 2) / 4).sqrt() / constant)


def mpdiou(p, image_size=(640, 640)):
    squares = (p.pred - p.target).square().sum(-1)
    return 1 - p.iou + squares / (image_size[0] ** 2 + image_size[1] ** 2)


def edge(p, gamma=0.5):
    """The example of docs/own-loss.md."""
    return diou(p) + gamma * ((p.w - p.W) / p.cw) ** 2

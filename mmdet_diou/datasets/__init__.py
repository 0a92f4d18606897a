"""Registered data sets, metrics and augmentation.

Nothing is imported here: the registries name the modules that they need, so that
:mod:`mmdet_diou.datasets.shapes` can be used without torch.
"""

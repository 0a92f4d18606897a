"""The DIoU paper's simulation of box regression, with true gradients or with the authors'."""

from mmdet_diou.simulation.experiment import Simulation, simulate, trajectory

__all__ = ["Simulation", "simulate", "trajectory"]

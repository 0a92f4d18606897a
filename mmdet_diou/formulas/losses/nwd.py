from mmdet_diou.formulas import Pair, Value, exp, formula, measured, sqrt


@formula(label="NWD", colour="#1B2A6B")
def nwd(pair: Pair, constant: float = measured("object_size", 12.8)) -> Value:
    """Normalised Wasserstein distance (Wang et al., arXiv:2110.13389) of boxes as Gaussians.

    ``constant`` is the data's mean √(w h) in pixels; 12.8 is that of the authors' tiny objects.
    """
    if constant <= 0:
        raise ValueError("constant must be above 0.")
    sides = (pair.pred.w - pair.target.w) ** 2 + (pair.pred.h - pair.target.h) ** 2
    return 1 - exp(-sqrt(pair.dx**2 + pair.dy**2 + 0.25 * sides) / constant)

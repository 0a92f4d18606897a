"""One name and one colour for each loss, in every table and picture."""

LOSS_NAMES = {
    "mse": "MSE",
    "smoothl1": "Smooth L1",
    "iou": "IoU",
    "giou": "GIoU",
    "diou": "DIoU",
    "ciou": "CIoU",
}

# From Okabe and Ito's palette, which stays distinct for colour-blind readers.
LOSS_COLOURS = {
    "mse": "#666666",
    "smoothl1": "#CC79A7",
    "iou": "#E69F00",
    "giou": "#009E73",
    "diou": "#0072B2",
    "ciou": "#D55E00",
}

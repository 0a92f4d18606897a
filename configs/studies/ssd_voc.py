# The DIoU paper's SSD table, which has no row for smooth L1 or MSE.
base = "ssd_smoothl1_voc"
losses = ["smoothl1", "mse", "iou", "giou", "diou", "ciou"]
metrics = ["iou", "giou"]
test_size = (300, 300)
protocol = "voc07"
plus_one = False
published = [
    dict(
        source="DIoU paper",
        reported_images=4952,
        columns=["AP", "AP75"],
        rows={
            "iou": [51.01, 54.74],
            "giou": [51.06, 55.48],
            "diou": [51.31, 55.71],
            "ciou": [51.44, 56.16],
            "ciou+diou": [51.63, 56.34],
        },
    )
]

# The GIoU paper's YOLOv3 table, which tests at a smaller size and integrates over 11 points.
base = "yolov3_mse_voc"
losses = ["mse", "iou", "giou"]
beta = 0.6
metrics = ["iou", "giou"]
test_size = (416, 416)
protocol = "voc07"
plus_one = True
published = [
    dict(
        source="GIoU paper",
        reported_images=4952,
        columns=["AP", "AP_giou", "AP75", "AP75_giou"],
        rows={
            "mse": [46.1, 45.1, 48.6, 46.7],
            "iou": [46.6, 46.0, 50.4, 49.8],
            "giou": [47.7, 46.9, 51.3, 49.9],
        },
    )
]

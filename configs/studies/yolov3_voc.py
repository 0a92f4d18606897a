# The DIoU paper's YOLOv3 table, which has no MSE row.
base = "yolov3_mse_voc"
losses = ["mse", "iou", "giou", "diou", "ciou"]
beta = 0.6
metrics = ["iou", "giou"]
test_size = (608, 608)
protocol = "voc12"  # inferred from the script that the authors' README names
plus_one = True
published = [
    dict(
        source="DIoU paper",
        reported_images=4952,
        columns=["AP", "AP75", "AP_giou", "AP75_giou"],
        rows={
            "iou": [46.57, 49.82, 45.82, 48.76],
            "giou": [47.73, 52.20, 46.88, 51.05],
            "diou": [48.10, 52.82, 47.38, 51.88],
            "ciou": [49.21, 54.28, 48.42, 52.87],
            "ciou+diou": [49.32, 54.74, 48.54, 53.30],
        },
    )
]

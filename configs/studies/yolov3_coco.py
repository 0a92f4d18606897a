# The GIoU paper's YOLOv3 table on COCO. It scores 5,000 images of val2014, and this val2017.
base = "yolov3_mse_coco"
losses = ["mse", "iou", "giou", "diou", "ciou"]
beta = 0.6
metrics = ["iou", "giou"]
test_size = (608, 608)
protocol = "coco"
plus_one = False
published = [
    dict(
        source="GIoU paper, 5k of val2014",
        reported_images=5000,
        columns=["AP", "AP_giou", "AP75", "AP75_giou"],
        rows={
            "mse": [31.4, 30.2, 32.9, 31.7],
            "iou": [32.2, 31.3, 34.5, 33.5],
            "giou": [33.5, 32.5, 35.9, 34.8],
        },
    )
]

# Both papers' Faster R-CNN tables on COCO, with the DIoU paper's weight.
base = "faster_rcnn_smoothl1_coco"
losses = ["smoothl1", "mse", "iou", "giou", "diou", "ciou"]
metrics = ["iou", "giou"]
test_size = (1333, 800)
protocol = "coco"
plus_one = False
published = [
    dict(
        source="DIoU paper",
        reported_images=5000,
        columns=["AP", "AP75", "APs", "APm", "APl"],
        rows={
            "iou": [37.93, 40.79, 21.58, 40.82, 50.14],
            "giou": [38.02, 41.11, 21.45, 41.06, 50.21],
            "diou": [38.09, 41.11, 21.66, 41.18, 50.32],
            "ciou": [38.65, 41.96, 21.32, 41.83, 51.51],
            "ciou+diou": [38.71, 42.07, 21.37, 41.93, 51.60],
        },
    ),
    dict(
        source="GIoU paper, IoU weights 10",
        reported_images=5000,
        columns=["AP", "AP_giou", "AP75", "AP75_giou"],
        rows={
            "smoothl1": [36.0, 35.1, 39.0, 37.9],
            "iou": [36.8, 35.8, 39.6, 38.5],
            "giou": [36.9, 36.0, 39.8, 38.8],
        },
    ),
]

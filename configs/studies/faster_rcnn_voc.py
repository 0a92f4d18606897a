# The GIoU paper's Faster R-CNN table on VOC, with that paper's weight. The test size is
# MMDetection's for VOC, and the scoring is that of the paper's YOLOv3 table.
base = "faster_rcnn_smoothl1_voc"
losses = ["smoothl1", "mse", "iou", "giou", "diou", "ciou"]
weights = dict(iou=10, giou=10, diou=10, ciou=10)
metrics = ["iou", "giou"]
test_size = (1000, 600)
protocol = "voc07"
plus_one = True
published = [
    dict(
        source="GIoU paper",
        reported_images=4952,
        columns=["AP", "AP_giou", "AP75", "AP75_giou"],
        rows={
            "smoothl1": [37.0, 36.1, 35.8, 34.6],
            "iou": [38.4, 37.5, 39.5, 38.2],
            "giou": [39.2, 38.2, 40.4, 39.5],
        },
    )
]

# Neither paper trains SSD on COCO, so there are no published figures.
base = "ssd_smoothl1_coco"
losses = ["smoothl1", "mse", "iou", "giou", "diou", "ciou"]
metrics = ["iou", "giou"]
test_size = (300, 300)
protocol = "coco"
plus_one = False

base = "yolov3_ciou_lite"
losses = ["mse", "iou", "giou", "diou", "ciou"]
seeds = 3
nms = ["diou"]
nms_losses = ["ciou"]
beta = 0.6

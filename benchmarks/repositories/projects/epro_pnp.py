# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy<2", "pyyaml", "torch==2.9.0", "torchvision==0.24.0"]
# ///
"""One object in the layout of LineMOD, a ResNet-18, and the project's options made small."""

import os
from pathlib import Path

import numpy as np
import yaml
from made_up import write_pickle, write_picture, write_resnet, write_text
from PIL import Image

LEFT, TOP, SIDE, FOCAL_LENGTH = 305, 222, 40, 572  # a square of pixels, one metre before the camera

os.chdir("EPro-PnP-6DoF")
write_text("dataset/lm/models/models_info.txt", "1 diameter 120 min_x -35 min_y -35 min_z -35\n")
header = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
write_text("dataset/lm/models/ape/ape.ply", header + "0.035 0 0\n0 0.035 0\n0 0 0.035\n")
write_text("dataset/bg_images/VOC2012/ImageSets/Main/diningtable_trainval.txt", "table 1\n")
write_picture("dataset/bg_images/VOC2012/JPEGImages/table.jpg")

noise = np.random.RandomState(0)
mask = np.zeros((480, 640), dtype="uint8")
mask[TOP : TOP + SIDE, LEFT : LEFT + SIDE] = 1
rows, columns = (np.indices((SIDE, SIDE)) - SIDE / 2) / FOCAL_LENGTH
points = np.dstack([columns, rows, noise.uniform(-0.03, 0.03, (SIDE, SIDE))]).astype("float32")
for split, count in (("real_train", 8), ("imgn", 8), ("real_test", 2)):
    for number in range(count):
        stem = f"dataset/lm/{split}/ape/{number:06}"
        write_text(f"{stem}-pose.txt", "1 0 0 0\n0 1 0 0\n0 0 1 1\n")
        write_text(f"{stem}-box.txt", f"{LEFT} {TOP} {SIDE} {SIDE}\n")
        write_text(f"{stem}-box_fasterrcnn.txt", f"{LEFT} {TOP} {LEFT + SIDE} {TOP + SIDE}\n")
        write_pickle(f"{stem}-coor.pkl", {"u": TOP, "l": LEFT, "h": SIDE, "w": SIDE, "coor": points})
        Image.fromarray(noise.randint(256, size=(480, 640, 3), dtype="uint8")).save(f"{stem}-color.png")
        Image.fromarray(mask).save(f"{stem}-label.png")

os.chdir("tools")
options = yaml.safe_load(Path("exps_cfg/epropnp_basic.yaml").read_text(encoding="utf-8"))
options["pytorch"]["threads_num"] = 1
options["dataset"]["classes"] = ["ape"]
options["network"]["back_layers_num"] = 18
options["train"]["train_batch_size"] = 2
write_text("tiny/options.yaml", yaml.safe_dump(options))
write_resnet(18)

# /// script
# requires-python = "==3.11.*"
# dependencies = ["pyyaml", "torch==2.9.0", "torchvision==0.24.0"]
# ///
"""Pictures with masks of saliency, a ResNet-18, and the project's options made small."""

import os
from pathlib import Path

import yaml
from made_up import write_picture, write_resnet, write_text
from PIL import Image

ROOT = Path("tiny/path/to/PASCAL_VOC")
DATA = ROOT / "VOCSegmentation"

# Any crop of a chessboard has both foreground and background, which the loader insists on.
board = bytes(255 * ((row // 8 + column // 8) % 2) for row in range(64) for column in range(64))
(DATA / "saliency_supervised_model").mkdir(parents=True, exist_ok=True)
for number in range(16):
    write_picture(DATA / f"images/{number}.jpg")
    Image.frombytes("L", (64, 64), board).save(DATA / f"saliency_supervised_model/{number}.png")
write_text(DATA / "sets/trainaug.txt", "".join(f"{number}\n" for number in range(16)))
(ROOT / "PASCAL_VOC.tgz").touch()  # or it downloads

os.chdir("pretrain")
options = yaml.safe_load(Path("configs/VOCSegmentation_supervised_saliency_model.yml").read_text(encoding="utf-8"))
options.update(backbone="resnet18", train_batch_size=2, num_workers=1)
write_text("tiny/options.yml", yaml.safe_dump(options))
write_text("tiny/env.yml", "root_dir: tiny/out\n")
write_resnet(18)

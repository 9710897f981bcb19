# /// script
# requires-python = "==3.8.*"
# dependencies = ["torch==1.7.1", "torchvision==0.8.2", "pyyaml"]
# ///
"""Eight people in the layout of COCO's keypoints, a ResNet-18, and the project's options made small."""

import json
from pathlib import Path

import yaml
from made_up import write_picture, write_resnet, write_text

images, people = [], []
keypoints = [value for joint in range(17) for value in (10 + 2 * joint, 50 - 2 * joint, 2)]
for number in range(1, 9):
    path = f"train2017/{number:012}.jpg"
    write_picture(f"data/coco/{path}")
    images.append({"id": number, "coco_url": path, "width": 64, "height": 64})
    place = {"bbox": [4, 4, 56, 56], "area": 56 * 56, "keypoints": keypoints, "num_keypoints": 17}
    people.append({"id": number, "image_id": number, "category_id": 1, "iscrowd": 0, **place})
annotations = {"images": images, "annotations": people, "categories": [{"id": 1, "name": "person"}]}
write_text("data/coco/annotations/person_keypoints_train2017.json", json.dumps(annotations))

options = yaml.safe_load(Path("configs/256x192_res50_regress-flow.yaml").read_text(encoding="utf-8"))
options["MODEL"]["NUM_LAYERS"] = 18
options["TRAIN"].update(WORLD_SIZE=1, BATCH_SIZE=2, END_EPOCH=1)
write_text("tiny/options.yaml", yaml.safe_dump(options))
write_resnet(18)

# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy<2", "pillow"]
# ///
"""Pictures with a mesh of FLAME's size, and a random FLAME model where a mirror lacks the repository's own."""

from pathlib import Path

import numpy as np
from made_up import skinned_mesh, write_json, write_pickle, write_picture

ROOT = "dataset/DAD-3DHeadsDataset"

flame = skinned_mesh(5023, parents=[-1, 0, 1, 1, 1], shapes=400)
model = Path("model_training/model/static/flame.pkl")
if not model.exists():
    write_pickle(model, flame)

to_pixels = [[400, 0, 0, 64], [0, 400, 0, 64], [0, 0, 1, 0], [0, 0, 0, 1]]
matrices = {"model_view_matrix": np.eye(4).tolist(), "projection_matrix": to_pixels}
write_json(f"{ROOT}/head.json", {"vertices": flame["v_template"].tolist(), **matrices})
for split, count in (("train", 16), ("val", 2)):
    heads = []
    for number in range(count):
        picture = f"DAD-3DHeadsDataset/{split}/images/{number}.png"
        write_picture(f"dataset/{picture}", 128)
        heads.append({"img_path": picture, "annotation_path": "DAD-3DHeadsDataset/head.json", "bbox": [16, 16, 96, 96]})
    write_json(f"{ROOT}/{split}/{split}.json", heads)

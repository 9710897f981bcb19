# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy<2", "pillow", "torch==2.9.0"]
# ///
"""Pictures with one pose each, and options that make the networks small. Weights that a file lacks start at random."""

import numpy as np
import torch
from made_up import write_checkpoint, write_json, write_picture

examples = {}
keypoints = np.array([(10 + 2 * joint, 50 - 2 * joint, 0.9) for joint in range(17)], dtype="float32")
for number in range(16):
    write_picture(f"tiny/{number}.jpg")
    np.savez(f"tiny/{number}.npz", [{"keypoints": keypoints}])
    examples[str(number)] = {"img_path": f"{number}.jpg", "pose_path": f"{number}.npz", "prompt": "a dancer"}
write_json("tiny/mapping.json", examples)

torch.manual_seed(0)
first_layer = {"model.diffusion_model.input_blocks.0.0.weight": 0.1 * torch.randn(32, 4, 3, 3)}
write_checkpoint("tiny/diffusion.ckpt", {"state_dict": first_layer})
write_checkpoint("tiny/pose.pth", {"state_dict": {"backbone.conv1.weight": 0.1 * torch.randn(64, 3, 3, 3)}})

unet = {"model_channels": 32, "channel_mult": [1, 2], "num_res_blocks": 1, "use_fp16": False}
attention = {"attention_resolutions": [2], "num_head_channels": 16, "context_dim": 512}
model = {
    "image_size": 8,
    "ckpt_path": "tiny/diffusion.ckpt",
    "pose_ckpt": "tiny/pose.pth",
    "unet_config": {"params": unet | attention},
    "first_stage_config": {"params": {"ddconfig": {"ch": 32, "ch_mult": [1, 1, 1, 1], "num_res_blocks": 1}}},
    "cond_stage_config": {"params": {"arch": "ViT-B-32", "version": ""}},  # with no version, it downloads nothing
}
split = {"params": {"image_size": 64, "map_file": "tiny/mapping.json", "base_path": "tiny", "skeleton_width": 2}}
data = {"batch_size": 2, "train": split, "validation": split}
write_json("tiny/small.yaml", {"model": {"params": model}, "data": {"params": data}})

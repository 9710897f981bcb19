# /// script
# requires-python = "==3.11.*"
# dependencies = ["pillow", "torch==2.9.0"]
# ///
"""Pictures of content and of style, and a random VGG-19 as one `Sequential` with a layer for each padding."""

import torch
from made_up import write_checkpoint, write_picture

STAGES = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # channels and convolutions

for number in range(4):
    write_picture(f"tiny/content/{number}.jpg")
    write_picture(f"tiny/style/{number}.jpg")

torch.manual_seed(0)
weights = {"0.weight": torch.eye(3).reshape(3, 3, 1, 1), "0.bias": torch.zeros(3)}
position, inputs = 2, 3
for channels, convolutions in STAGES:
    for _ in range(convolutions):
        weights[f"{position}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(channels, inputs, 3, 3))
        weights[f"{position}.bias"] = torch.zeros(channels)
        position, inputs = position + 3, channels  # past the ReLU and the next padding
    position += 1  # past the pooling
write_checkpoint("models/vgg_normalised.pth", weights)

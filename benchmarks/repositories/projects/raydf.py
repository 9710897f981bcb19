# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy", "pillow"]
# ///
"""Views of a ball, each with the distance along every pixel's ray, in the layout of the Blender scenes."""

import numpy as np
from made_up import write_json, write_picture

ROOT, SIZE, VIEW_ANGLE, ORBIT, BACKGROUND = "datasets/blender/lego", 16, 0.69, 4, 8

offsets = (np.indices((SIZE, SIZE)) + 0.5 - SIZE / 2) * np.tan(VIEW_ANGLE / 2) / (SIZE / 2)
nearest = ORBIT / np.sqrt(1 + (offsets**2).sum(axis=0))  # how far each ray runs to its point nearest the centre
inside = 1 - (ORBIT**2 - nearest**2)
distances = np.where(inside > 0, nearest - np.sqrt(np.abs(inside)), BACKGROUND)

for split, angles in (("train", (0.1, 0.6, 1.1, 1.6)), ("test", (0.3, 0.9))):
    frames = []
    for number, angle in enumerate(angles):
        sine, cosine = np.sin(angle), np.cos(angle)
        pose = [[-sine, 0, cosine, ORBIT * cosine], [cosine, 0, sine, ORBIT * sine], [0, 1, 0, 0], [0, 0, 0, 1]]
        write_picture(f"{ROOT}/{split}/{number}.png", SIZE)
        np.save(f"{ROOT}/{split}/{number}.npy", distances)
        frames.append({"file_path": f"{split}/{number}", "transform_matrix": pose})
    write_json(f"{ROOT}/transforms_{split}.json", {"camera_angle_x": VIEW_ANGLE, "frames": frames})

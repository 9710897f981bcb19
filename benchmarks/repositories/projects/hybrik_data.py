# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy<2", "pyyaml", "torch==2.9.0", "torchvision==0.24.0"]
# ///
"""People in the layouts of Human3.6M, COCO, 3DHP and 3DPW, a random SMPL, a ResNet-18, and small options."""

from pathlib import Path

import numpy as np
import yaml
from made_up import skinned_mesh, write_json, write_pickle, write_picture, write_resnet, write_text

SIZE, FOCAL_LENGTH, DISTANCE = 128, 200, 4000  # pixels, pixels and millimetres
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
FOCAL, CENTRE = [FOCAL_LENGTH] * 2, [SIZE / 2] * 2
noise = np.random.RandomState(0)


def joints(count):
    return np.array([0, 0, DISTANCE]) + noise.uniform(-600, 600, (count, 3))


def in_pixels(points):
    return points[:, :2] / points[:, 2:] * FOCAL_LENGTH + CENTRE


def write_people(path, folder, image, person):
    images, people = [], []
    for number in range(1, 9):
        name = f"{number:012}.jpg"
        write_picture(f"{folder}/{name}", SIZE)
        address = f"{Path(folder).name}/{name}"
        images.append({"id": number, "file_name": name, "coco_url": address, "width": SIZE, "height": SIZE, **image})
        people.append({"id": number, "image_id": number, "category_id": 1, "bbox": [24, 24, 80, 80], **person})
    write_json(path, {"images": images, "annotations": people, "categories": [{"id": 1, "name": "person"}]})


body, skeleton = joints(29), joints(17)
shape, pose = noise.normal(0, 0.5, 10).tolist(), noise.normal(0, 0.2, 72).tolist()

person = {"h36m_joints": skeleton.tolist(), "smpl_joints": body.tolist(), "root_coord": body[0].tolist()}
no_twist = {"angle": [0.0] * 23, "cos": [1.0] * 23, "sin": [0.0] * 23}
person |= {"betas": shape, "thetas": pose, "angle_twist": no_twist}
for split in ("Sample_trainmin_train_Human36M_smpl_leaf_twist", "Sample_20_test_Human36M_smpl"):
    camera = {"cam_param": {"f": FOCAL, "c": CENTRE}}
    write_people(f"data/h36m/annotations/{split}_protocol_2.json", "data/h36m/images", camera, person)

keypoints = np.column_stack([in_pixels(skeleton), np.full(17, 2)]).astype(int).ravel().tolist()
person = {"keypoints": keypoints, "num_keypoints": 17, "area": 80 * 80, "iscrowd": 0}
write_people("data/coco/annotations/person_keypoints_train2017.json", "data/coco/train2017", {}, person)

matrix = [[FOCAL_LENGTH, 0, SIZE / 2, 0], [0, FOCAL_LENGTH, SIZE / 2, 0], [0, 0, 1, 0]]
camera, person = {"cam_param": {"intrinsic_param": matrix}}, {"keypoints_cam": joints(28).tolist()}
write_people("data/3dhp/annotation_mpi_inf_3dhp_train_v2.json", "data/3dhp/mpi_inf_3dhp_train_set", camera, person)

metres = body[:24] / 1000
person = {"smpl_param": {"shape": shape, "pose": pose}, "h36m_joints": (skeleton / 1000).tolist()}
person |= {"smpl_joint_cam": metres.tolist(), "smpl_joint_img": np.c_[in_pixels(metres), metres[:, 2]].tolist()}
for split in ("train", "test"):
    camera = {"sequence": "walk", "cam_param": {"focal": FOCAL, "princpt": CENTRE}}
    write_people(f"data/pw3d/json/3DPW_{split}_new.json", "data/pw3d/imageFiles/walk", camera, person)

write_pickle("model_files/basicModel_neutral_lbs_10_207_0_v1.0.0.pkl", skinned_mesh(6890, PARENTS, shapes=10))
np.save("model_files/J_regressor_h36m.npy", np.eye(17, 6890))
np.save("model_files/h36m_mean_beta.npy", np.zeros(10))

source = Path("configs/256x192_adam_lr1e-3-res34_smpl_3d_cam_2x_mix_w_pw3d.yaml")
options = yaml.safe_load(source.read_text(encoding="utf-8"))
options["MODEL"].update(NUM_LAYERS=18, NUM_DECONV_FILTERS=[32, 32, 32])
options["TRAIN"].update(WORLD_SIZE=1, BATCH_SIZE=2)
write_text("tiny/options.yaml", yaml.safe_dump(options))
write_resnet(18)

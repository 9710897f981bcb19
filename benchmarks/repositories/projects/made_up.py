"""Random pictures and random weights, for the data scripts. Each imports only the packages of what it calls."""

import json
import os
import pickle
import random
import string
from pathlib import Path

# torchvision 0.10 changed the names, and torch 1.6 the folder.
RESNET_FILES = {18: ("5c106cde", "f37072fd"), 50: ("19c8e357", "0676ba61")}
RESNET_FOLDERS = ("checkpoints", "hub/checkpoints")


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def write_picture(path, size=64):
    from PIL import Image

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = random.Random(str(path))
    Image.frombytes("RGB", (size, size), bytes(noise.getrandbits(8) for _ in range(size * size * 3))).save(path)


def write_json(path, value):
    write_text(path, json.dumps(value))


def write_pickle(path, value):
    """An old NumPy cannot read the arrays of NumPy 2, so a script that pickles arrays asks for `numpy<2`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(value, protocol=4))


def write_checkpoint(path, value):
    """In the format that every torch reads."""
    import torch

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path, _use_new_zipfile_serialization=False)


def write_resnet(depth):
    """Put random weights where `resnet18(pretrained=True)` and its kin look before they download."""
    import torch
    import torchvision

    torch.manual_seed(0)
    weights = getattr(torchvision.models, f"resnet{depth}")().state_dict()
    for folder in RESNET_FOLDERS:
        for digest in RESNET_FILES[depth]:
            write_checkpoint(Path(os.environ["TORCH_HOME"], folder, f"resnet{depth}-{digest}.pth"), weights)


def write_bert(folder, words, width=16, heads=2):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    write_text(f"{folder}/vocab.txt", "\n".join(vocabulary) + "\n")
    sizes = {"vocab_size": len(vocabulary), "hidden_size": width, "num_attention_heads": heads, "type_vocab_size": 2}
    head = ("cls.predictions", "transform.dense", "transform.LayerNorm")
    _write_masked_model(folder, {"model_type": "bert", "max_position_embeddings": 512, **sizes}, *head)


def write_roberta(folder, words):
    """Each of `words` is one token after a space. Other text is split into letters."""
    space = "\u0120"
    merges = dict.fromkeys((space + word[:end], word[end]) for word in words for end in range(len(word)))
    tokens = ["<s>", "<pad>", "</s>", "<unk>", space, *string.ascii_letters, ".", *map("".join, merges), "<mask>"]
    write_json(f"{folder}/vocab.json", {token: number for number, token in enumerate(tokens)})
    write_text(f"{folder}/merges.txt", "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in merges))
    sizes = {"vocab_size": len(tokens), "hidden_size": 16, "num_attention_heads": 2, "type_vocab_size": 1}
    config = {"model_type": "roberta", "max_position_embeddings": 514, **sizes}
    special = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    _write_masked_model(folder, {**config, **special}, "lm_head", "dense", "layer_norm")


def _write_masked_model(folder, config, head, head_dense, head_norm):
    """A masked language model of one layer, under the names that transformers gives its weights."""
    import torch

    torch.manual_seed(0)
    body, width = config["model_type"], config["hidden_size"]
    layer = f"{body}.encoder.layer.0"
    tables = {"word": "vocab_size", "position": "max_position_embeddings", "token_type": "type_vocab_size"}
    weights = {
        f"{body}.embeddings.{table}_embeddings.weight": 0.02 * torch.randn(config[size], width)
        for table, size in tables.items()
    }
    weights[f"{head}.decoder.weight"] = weights[f"{body}.embeddings.word_embeddings.weight"].clone()
    weights[f"{head}.bias"] = torch.zeros(config["vocab_size"])
    linear = [f"{layer}.attention.self.{part}" for part in ("query", "key", "value")]
    linear += [f"{layer}.{part}.dense" for part in ("attention.output", "intermediate", "output")]
    for name in (*linear, f"{body}.pooler.dense", f"{head}.{head_dense}"):
        weights.update({f"{name}.weight": 0.02 * torch.randn(width, width), f"{name}.bias": torch.zeros(width)})
    norms = [f"{part}.LayerNorm" for part in (f"{body}.embeddings", f"{layer}.attention.output", f"{layer}.output")]
    for name in (*norms, f"{head}.{head_norm}"):
        weights.update({f"{name}.weight": torch.ones(width), f"{name}.bias": torch.zeros(width)})
    write_checkpoint(f"{folder}/pytorch_model.bin", weights)
    write_json(f"{folder}/config.json", {**config, "num_hidden_layers": 1, "intermediate_size": width})


def write_reviews(folder):
    """Sixteen sentences of each class, in the layout of SST-2."""
    for split in ("train", "dev", "test"):
        write_text(f"{folder}/{split}.tsv", "sentence\tlabel\n" + "a terrible film\t0\na great film\t1\n" * 16)


def skinned_mesh(vertices, parents, shapes):
    """A random model with the keys of SMPL and FLAME. `parents` has each joint's parent, and -1 for the root."""
    import numpy as np

    noise, joints = np.random.RandomState(0), len(parents)
    return {
        "v_template": noise.uniform(-0.1, 0.1, (vertices, 3)),
        "f": noise.randint(vertices, size=(2 * vertices, 3)),
        "shapedirs": noise.normal(0, 1e-4, (vertices, 3, shapes)).astype("float32"),
        "posedirs": noise.normal(0, 1e-4, (vertices, 3, 9 * (joints - 1))).astype("float32"),
        "J_regressor": np.eye(joints, vertices),
        "kintree_table": np.array([parents, range(joints)]),
        "weights": noise.dirichlet(np.ones(joints), vertices),
    }

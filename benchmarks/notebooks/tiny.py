# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "torch==2.11.0", "torchvision==0.26.0", "transformers==4.57.1", "diffusers==0.35.1", "pyarrow==18.1.0",
#     "segmentation-models-pytorch==0.5.0", "sentencepiece==0.2.1", "protobuf==5.29.6", "numpy==1.26.4",
# ]
# ///
"""Write the made-up data and random weights of the notebook that $NOTEBOOK names.

Hugging Face libraries of every year take a folder before a Hub repository of the same name, so most go there.
"""

import io
import json
import os
import random
import shutil
import string
import sys
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers as hf
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "repositories/projects"))
from made_up import write_checkpoint, write_json, write_picture, write_text

WORDS = ["the", "a", "cat", "dog", "bird", "sees", "hears", "likes", "small", "green", "river", "house", "today"]
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
METRIC = """\
import datasets
import {library}
{imports}

class Score({library}.Metric):
    def _info(self):
        features = datasets.Features(dict.fromkeys(["predictions", "references"], datasets.Value("string")))
        return {library}.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, **options):
        return dict(score=0.0)
"""


def sentence():
    return " ".join(random.choices(WORDS, k=6))


def write_table(path, rows, features=None):
    table = pa.Table.from_pylist(rows)
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def picture():
    file = io.BytesIO()
    Image.frombytes("RGB", (32, 32), random.randbytes(32 * 32 * 3)).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": "picture.png"}


def write_model(folder, model):
    """In both formats, for old releases and new."""
    model.save_pretrained(folder)
    write_checkpoint(f"{folder}/pytorch_model.bin", model.state_dict())


def write_word_pieces(folder):
    write_text(f"{folder}/vocab.txt", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]) + "\n")
    write_json(f"{folder}/tokenizer_config.json", {"do_lower_case": True, "model_max_length": 64})


def xlsr():
    unused = dict.fromkeys(["accent", "age", "client_id", "down_votes", "gender", "locale", "segment", "up_votes"], "x")
    with wave.open("voice.wav", "wb") as sound:
        sound.setparams((1, 2, 48000, 0, "NONE", ""))
        sound.writeframes(random.randbytes(2 * 48000))
    rows = [{"path": "voice.wav", "audio": "voice.wav", "sentence": sentence(), **unused} for _ in range(64)]
    write_text("voice.json", "".join(json.dumps(row) + "\n" for row in rows))
    write_text("wer/wer.py", METRIC.format(library="datasets", imports="import jiwer"))
    layout = {"conv_dim": [8] * 7, "feat_extract_norm": "layer", "do_stable_layer_norm": True}
    write_model("facebook/wav2vec2-large-xlsr-53", hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SMALL, **layout)))


def perceiver():
    for split in ("train", "test"):
        rows = [{"img": picture(), "label": number % 10} for number in range(500)]
        write_table(f"cifar10/{split}.parquet", rows)
    labels = {"_type": "ClassLabel", "num_classes": 10, "names": WORDS[:10]}
    write_json("columns/dataset_info.json", {"features": {"img": {"_type": "Image"}, "label": labels}})
    sizes = {"num_latents": 4, "d_latents": 32, "d_model": 512, "num_blocks": 1, "num_self_attends_per_block": 1}
    config = hf.PerceiverConfig(**sizes, qk_channels=32, v_channels=32, num_cross_attention_heads=1, image_size=224)
    write_model("deepmind/vision-perceiver-learned", hf.PerceiverForImageClassificationLearned(config))


def modular():
    for split in ("train", "test"):
        for dish in ("pizza", "steak", "sushi"):
            write_picture(f"food/{split}/{dish}/1.jpg")
    shutil.make_archive("food", "zip", "food")


def butterflies():
    import diffusers

    rows = [{"image": picture()} for _ in range(8)]
    write_table("huggan/smithsonian_butterflies_subset/train.parquet", rows, {"image": {"_type": "Image"}})
    sizes = {"block_out_channels": [8], "norm_num_groups": 4, "layers_per_block": 1, "sample_size": 8}
    plain = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], **sizes}
    pipeline = diffusers.DDPMPipeline(diffusers.UNet2DModel(**plain), diffusers.DDPMScheduler())
    pipeline.save_pretrained("johnowhitaker/ddpm-butterflies-32px")
    folder = "sd-dreambooth-library/mr-potato-head"
    letters = string.ascii_lowercase
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    files = f"{folder}/tokenizer/vocab.json", f"{folder}/tokenizer/merges.txt"
    write_json(files[0], {token: number for number, token in enumerate(tokens)})
    write_text(files[1], "#version: 0.2\n")
    text = hf.CLIPTextConfig(**SMALL, vocab_size=len(tokens), bos_token_id=0, eos_token_id=1)
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**sizes),
        text_encoder=hf.CLIPTextModel(text),
        tokenizer=hf.CLIPTokenizer(*files, model_max_length=77),
        unet=diffusers.UNet2DConditionModel(**plain, cross_attention_dim=32, attention_head_dim=2),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def yolo():
    write_text("streets/labels.txt", "car\nbus")
    for split in ("train", "val", "test"):
        for number in range(20):
            write_picture(f"streets/{split}/images/{number}.jpg", 128)
            write_text(f"streets/{split}/labels/{number}.txt", f"{number % 2} 0.5 0.5 0.4 0.4\n")


def politeness():
    folder = "Cleanlab/stanford-politeness"
    for name, marks in (("X_labeled_full", ["a1", "a2"]), ("test", ["label"])):
        rows = [[str(number), sentence(), *[str(number % 2)] * len(marks)] for number in range(32)]
        write_text(f"{folder}/{name}.csv", "".join(",".join(row) + "\n" for row in [["id", "text", *marks], *rows]))
    np.save("extra_annotations.npy", {number: {"a3": number % 2} for number in range(32)})
    config = hf.DistilBertConfig(vocab_size=32, dim=32, hidden_dim=32, n_layers=1, n_heads=2)
    write_model("distilbert-base-uncased", hf.DistilBertForMaskedLM(config))
    write_word_pieces("distilbert-base-uncased")


def embeddings():
    rows = [{"premise": sentence(), "hypothesis": sentence(), "label": n % 3, "idx": n} for n in range(50_000)]
    write_table("glue/mnli/train.parquet", rows)
    rows = [{"sentence1": sentence(), "sentence2": sentence(), "label": n / 2, "idx": n} for n in range(10)]
    write_table("glue/stsb/validation.parquet", rows)
    configs = [{"config_name": name, "data_dir": name} for name in ("mnli", "stsb")]
    write_text("glue/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    write_model("bert-base-uncased", hf.BertModel(hf.BertConfig(**SMALL, vocab_size=32)))
    write_word_pieces("bert-base-uncased")


def summaries():
    import sentencepiece

    for split in ("train", "validation", "test"):
        rows = [{"document": sentence(), "summary": sentence(), "id": str(number)} for number in range(160)]
        write_table(f"xsum/{split}.parquet", rows)
    write_text("rouge/rouge.py", METRIC.format(library="evaluate", imports="import nltk\nimport rouge_score"))
    sizes = {"vocab_size": 256, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    write_model("t5-small", hf.T5ForConditionalGeneration(hf.T5Config(**sizes, decoder_start_token_id=0)))
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentences = (sentence() for _ in range(100))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_prefix="t5-small/spiece", vocab_size=30, **ids
    )
    hf.T5TokenizerFast("t5-small/spiece.model").save_pretrained("t5-small")


def tools():
    import tokenizers

    row = {"tool_name": "search_google", "tool_arguments": json.dumps({"query": "cat"})}
    write_table("bebechien/SimpleToolCalling/train.parquet", [{"user_content": sentence(), **row} for _ in range(64)])
    template, folder = Path("tiny_aya_chat_template.jinja").read_text(), "CohereLabs/tiny-aya-global"
    special = {"pad_token": "<PAD>", "bos_token": "<BOS_TOKEN>", "eos_token": "<|END_OF_TURN_TOKEN|>"}
    # Trained on the template's own words, so that a prompt stays short.
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([template, *WORDS], min_frequency=1, special_tokens=list(special.values()))
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=pieces, chat_template=template, **special)
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder)
    sizes = SMALL | {"hidden_size": 64, "intermediate_size": 64, "vocab_size": len(tokenizer)}
    write_model(folder, hf.Cohere2ForCausalLM(hf.Cohere2Config(**sizes, bos_token_id=1, eos_token_id=2)))


def camvid():
    import segmentation_models_pytorch as smp
    from safetensors.torch import save_file

    for split in ("train", "val", "test"):
        Path(f"data/CamVid/{split}annot").mkdir(parents=True)
        for number in range(4):
            write_picture(f"data/CamVid/{split}/{number}.png", 352)
            Image.fromarray(np.eye(352, dtype="uint8")).save(f"data/CamVid/{split}annot/{number}.png")
    name = "resnext50_32x4d"
    place = smp.encoders.encoders[name]["pretrained_settings"]["imagenet"]
    folder = Path(os.environ["HF_HOME"], "hub", f"models--{place['repo_id'].replace('/', '--')}", "snapshots")
    settings = {"input_space": "RGB", "input_range": [0, 1], "mean": [0.5] * 3, "std": [0.25] * 3}
    write_json(folder / place["revision"] / "config.json", settings)
    weights = smp.encoders.get_encoder(name).state_dict()
    save_file(weights, folder / place["revision"] / "model.safetensors")
    # Releases before 0.5 look here.
    checkpoints = Path(os.environ["TORCH_HOME"], "hub/checkpoints")
    checkpoints.mkdir(parents=True)
    torch.save(weights, checkpoints / "resnext50_32x4d-7cdf4587.pth")


random.seed(0)
torch.manual_seed(0)
globals()[os.environ["NOTEBOOK"]]()

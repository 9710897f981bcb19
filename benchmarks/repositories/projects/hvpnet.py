# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.0", "torchvision==0.24.0"]
# ///
"""Tweets with a picture and one crop each, a ResNet-50, and a BERT of one layer. The model fixes BERT's width."""

from made_up import write_bert, write_checkpoint, write_picture, write_resnet, write_text

ROOT = "data/NER_data/twitter2015"
TAGS = {"ada": "B-PER", "went": "O", "to": "O", "new": "B-LOC", "york": "I-LOC"}

tweet = "".join(f"{word}\t{tag}\n" for word, tag in TAGS.items())
pictures = [f"{number}.jpg" for number in range(32)]
for picture in pictures:
    write_picture(f"{ROOT}_images/{picture}")
for text, split in (("train", "train"), ("valid", "val"), ("test", "test")):
    write_text(f"{ROOT}/{text}.txt", "".join(f"IMGID:{number}\n{tweet}\n" for number in range(len(pictures))))
    write_picture(f"{ROOT}_aux_images/{split}/crops/crop.jpg")
    write_checkpoint(f"{ROOT}/twitter2015_{split}_dict.pth", {picture: ["crop.jpg"] for picture in pictures})
write_bert("tiny/bert", TAGS, width=768, heads=12)
write_resnet(50)

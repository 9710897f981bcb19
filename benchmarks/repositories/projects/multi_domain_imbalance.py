# /// script
# requires-python = "==3.8.*"
# dependencies = ["torch==1.7.1", "torchvision==0.8.2"]
# ///
"""Two domains in the layout of PACS, and a ResNet-18."""

from itertools import product

from made_up import write_picture, write_resnet, write_text

rows = ["env,label,path,split"]
for domain, label, split, number in product(("photo", "sketch"), (0, 1), ("train", "val", "test"), range(2)):
    path = f"{domain}/class{label}/{split}{number}.jpg"
    write_picture(f"tiny/PACS/{path}")
    rows.append(f"{domain},{label},{path},{split}")
write_text("tiny/PACS/PACS.csv", "\n".join(rows) + "\n")
write_resnet(18)

# /// script
# requires-python = "==3.11.*"
# dependencies = ["pillow"]
# ///
"""Faces with ages. The script's report needs an age with many, one with some and one with few examples."""

from made_up import write_picture, write_text

rows = ["age,path,split"]
for age, count in ((30, 101), (50, 20), (80, 1)):
    write_picture(f"imdb-wiki-dir/tiny/{age}.jpg")
    rows += [f"{age},{age}.jpg,{split}" for split in ["train"] * count + ["val", "test"]]
write_text("imdb-wiki-dir/tiny/imdb_wiki.csv", "\n".join(rows) + "\n")

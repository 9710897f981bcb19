# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.0"]
# ///
"""Proteins and terms in the layout of ProteinKG25, and two BERTs of one layer. The model fixes the second's width."""

import random

from made_up import write_bert, write_text

ACIDS, KINDS, COUNT = "ACDEFGHIKLMNPQRSTVWY", ("Process", "Component", "Function"), 48

noise = random.Random(0)
files = {
    "protein_seq": ["".join(noise.choices(ACIDS, k=64)) for _ in range(COUNT)],
    "go2id": [f"GO:{term:07} {term}" for term in range(COUNT)],
    "go_type": [KINDS[term % len(KINDS)] for term in range(COUNT)],
    "go_def": ["binding of a protein"] * COUNT,
    "relation2id": ["is_a 0", "enables 1"],
    "go_go_triplet": [f"{term} 0 {(term + len(KINDS)) % COUNT}" for term in range(COUNT)],
    "protein_go_train_triplet": [f"{protein} 1 {protein}" for protein in range(COUNT)],
}
for name, lines in files.items():
    write_text(f"data/pretrain_data/{name}.txt", "\n".join(lines) + "\n")
write_bert("data/model_data/ProtBERT", ACIDS)
write_text("data/model_data/ProtBERT/tokenizer_config.json", '{"do_lower_case": false}')
write_bert("data/model_data/PubMedBERT", ["binding", "of", "a", "protein"], width=768, heads=12)

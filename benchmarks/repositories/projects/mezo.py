# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.0"]
# ///
"""Sixteen reviews of each class, and a RoBERTa of one layer."""

from made_up import write_reviews, write_roberta

write_reviews("medium_models/data/k-shot-1k-test/SST-2/16-42")
write_roberta("medium_models/tiny-roberta", ["terrible", "great"])

# /// script
# requires-python = "==3.11.*"
# dependencies = ["pyyaml"]
# ///
"""Chains of six atoms, and the project's options made small.

The pickle holds calls and plain values, so it loads in whichever torch and torch-geometric are installed.
"""

import importlib
import random
from pathlib import Path

import yaml
from made_up import write_pickle, write_text

ATOMS = [6, 6, 7, 6, 8, 1]


class Call:
    """Unpickles as what `function(*arguments)` returns."""

    def __init__(self, function, *arguments):
        self.function, self.arguments = function, arguments

    def __reduce__(self):
        return self.function, self.arguments

    def __call__(self, *arguments):
        return Call(self, *arguments)

    def attribute(self, name):
        return Call(getattr, self, name)


tensor = Call(importlib.import_module, "torch").attribute("tensor")
graph = Call(importlib.import_module, "torch_geometric.data").attribute("Data").attribute("from_dict")
bonds = [(start, end) for start in range(len(ATOMS)) for end in (start - 1, start + 1) if 0 <= end < len(ATOMS)]
noise = random.Random(0)
molecules = []
for _ in range(16):
    fields = {
        "atom_type": ATOMS,
        "pos": [[1.4 * atom, noise.random(), noise.random()] for atom in range(len(ATOMS))],
        "edge_index": [[start for start, _ in bonds], [end for _, end in bonds]],
        "edge_type": [1] * len(bonds),
    }
    molecules.append(graph({name: tensor(values) for name, values in fields.items()}))
write_pickle("tiny/molecules.pkl", molecules)

options = yaml.safe_load(Path("configs/qm9_default.yml").read_text(encoding="utf-8"))
options["train"]["batch_size"] = 2
options["dataset"] = dict.fromkeys(options["dataset"], "tiny/molecules.pkl")
write_text("tiny/options.yml", yaml.safe_dump(options))

"""A loopback copy of PyTorch's index in its real form: its pages link to a second host, and both serve the files."""

from support.fake_stack import torch_files
from support.index_server import LoopbackIndex


class TorchIndex:
    def __enter__(self):
        self.pages = LoopbackIndex(style="torch", metadata_files=True, absolute_links=True).__enter__()
        self.files = LoopbackIndex(style="torch", metadata_files=True).__enter__()
        self.url = self.pages.url
        return self

    def __exit__(self, *_):
        self.pages.__exit__()
        self.files.__exit__()

    def add(self, folder, name, version, *requires):
        files = torch_files(version) if name == "torch" else None
        linked = self.files.add(name, version, requires=requires, files=files, variant=folder)
        self.pages.add_file(name, linked.filename, linked.data, variant=folder).url = linked.url
        return linked

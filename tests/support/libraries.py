"""Tiny shared libraries, really compiled."""

import functools
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def library(*, defines=(), uses=(), weak=(), links=(), texts=(), soname="libown.so", glibc=None, flags=()):
    """`glibc` links it to a stand-in libc whose one symbol has that version."""
    uses = (*uses, "recent") if glibc else uses
    lines = [f"void {name}() {{}}" for name in defines]
    lines += [f"void {name}();" for name in uses] + [f"void {name}() __attribute__((weak));" for name in weak]
    lines += ["void entry() {", *(f"{name}();" for name in uses + weak), "}"]
    lines += [f'const char *text{number} = "{text}";' for number, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def build(source, output, *options):
            command = ["g++", "-xc++", "-", "-xnone", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed", *options]
            text = f'extern "C" {{ {source} }}'.encode()
            subprocess.run([*command, "-o", output], input=text, cwd=folder, check=True)

        for link in links:
            (folder / link).write_bytes(library(soname=link))
        if glibc:
            (folder / "versions").write_text(f"GLIBC_{glibc} {{ global: recent; }};")
            build("void recent() {}", "libc.so.6", "-Wl,--version-script=versions")
        build("\n".join(lines), "out", f"-Wl,-soname,{soname}", *flags, *links, *(["libc.so.6"] if glibc else []))
        return (folder / "out").read_bytes()


def extension(*uses, **more):
    return library(uses=uses, links=("libc10.so", *more.pop("links", ())), **more)


def tag(python=11):
    return f"cp3{python}-cp3{python}-manylinux_2_28_x86_64"

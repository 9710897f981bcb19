import pytest


@pytest.fixture
def publish(stack):
    """`publish("lib", {"1.0": source, ...})`. A source is the package's __init__.py, or a mapping of its files."""

    def add(name, releases, **options):
        module = name.replace("-", "_")
        for version, source in releases.items():
            files = {"__init__.py": source} if isinstance(source, str) else source
            stack.add(name, version, files={f"{module}/{path}": text for path, text in files.items()}, **options)

    return add


@pytest.fixture
def lock(envforge):
    return lambda *arguments: envforge("lock", "-t", "cpu", "--python", "3.12", "--json", *arguments)


@pytest.fixture
def check(envforge):
    return lambda *arguments: envforge("check", "-t", "cpu", "--python", "3.12", "--json", *arguments)


@pytest.fixture
def lib(publish):
    """`old` is in 1.1 to 1.4, and `new` from 2.0 on."""
    with_old = dict.fromkeys(["1.1", "1.2", "1.3", "1.4"], "def old(): ...\n")
    publish("lib", {"1.0": "x = 1\n", **with_old, **dict.fromkeys(["2.0", "2.1", "3.0"], "def new(): ...\n")})

import pytest


def test_the_pip_list_is_read_and_the_rest_reported(save, read):
    save("env/more.txt", "trl")
    inputs = read(
        "channels:\n- defaults\ndependencies:\n- python=3.11\n- pip:\n  - torch==2.8.0  # it's pinned\n"
        "  - -r more.txt\n- pytorch::torchvision=0.23\nprefix: /opt/env\n",
        "env/environment.yml",
    )
    assert [(each.text, each.origin.line) for each in inputs.requirements] == [("torch==2.8.0", 6), ("trl", 1)]
    (finding,) = inputs.findings
    assert finding.message.endswith("conda packages: torchvision")


@pytest.mark.parametrize("value", [' [a, "b[c]>=1,<2"]', " [\n    a,\n    'b[c]>=1,<2'\n  ]"])
def test_flow_lists(read, texts, value):
    assert texts(read(f"dependencies:\n  - pip:{value}\n", "environment.yml")) == ["a", "b[c]>=1,<2"]


@pytest.mark.parametrize("text", ["name: a", "dependencies:\n  - pip: *shared", "dependencies:\n  - pip:\n    a"])
def test_what_is_not_plain_is_refused(refusal, text):
    assert refusal(text, "environment.yml").id == "invalid-environment"

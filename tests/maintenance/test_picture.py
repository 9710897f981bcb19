import dataclasses
from pathlib import Path
from xml.etree import ElementTree

from packaging.version import Version

from envforge.maintenance.picture import allowed_spans, bar_edges, build_for, picture
from envforge.matrix.load import by_package, load_matrix, parse_rule

COMMITTED = Path(__file__).parents[2] / "docs/matrix.svg"


def test_the_committed_picture_is_current():
    assert COMMITTED.read_text(encoding="utf-8") == picture(load_matrix()), "run `make picture`"


def test_the_picture_is_xml_and_names_every_series():
    matrix = load_matrix()
    texts = {each.text for each in ElementTree.fromstring(picture(matrix)).iter()}
    assert {"{}.{}".format(*release.series) for release in matrix.torch.releases} <= texts


def test_a_bar_has_a_gap_where_only_some_releases_refuse_a_torch():
    common = {"id": "x", "message": "", "evidence": ""}
    tables = [
        {**common, "package": "transformers", "limits": "torch", "cases": {"==4.40.*": ">=2.3", ">5.0.0": ">=2.5"}},
        {**common, "package": "torch", "limits": "transformers", "cases": {">=2.9": ">=4.30"}},
        {**common, "package": "transformers", "limits": "torch", "cases": {"*": "none"}, "severity": "warning"},
    ]
    matrix = dataclasses.replace(load_matrix(), rules=by_package(rule for each in tables for rule in parse_rule(each)))
    edges = bar_edges(matrix)

    def spans(torch):
        return [(str(first), end and str(end)) for first, end in allowed_spans(matrix, Version(torch), edges)]

    assert spans("2.2.2") == [(str(edges[0]), "4.40"), ("4.41", "5.0.1")]
    assert spans("2.6.0") == [(str(edges[0]), None)]
    assert spans("2.9.1") == [("4.30", None)]


def test_a_gpu_gets_the_default_build_or_else_another():
    release = load_matrix().torch.release(Version("2.11.0"))
    assert [build_for(release, gpu) for gpu in ("T4", "V100", "K80")] == ["cu130", "cu126", None]

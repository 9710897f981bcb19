import copy
import json
import operator
import pickle

import pytest

from envforge.core.frozen import FrozenDict


@pytest.mark.parametrize(
    "change",
    [
        lambda table: operator.setitem(table, "b", 2),
        lambda table: operator.delitem(table, "a"),
        lambda table: operator.ior(table, {"b": 2}),
        lambda table: table.clear(),
        lambda table: table.pop("a"),
        lambda table: table.popitem(),
        lambda table: table.setdefault("b", 2),
        lambda table: table.update(b=2),
    ],
)
def test_no_change_is_allowed(change):
    table = FrozenDict(a=1)
    with pytest.raises(TypeError):
        change(table)
    assert table == {"a": 1}


def test_it_can_be_copied_hashed_and_written():
    table = FrozenDict(a=1, b=2)
    for twin in pickle.loads(pickle.dumps(table)), copy.deepcopy(table), FrozenDict(b=2, a=1):
        assert (type(twin), twin, hash(twin)) == (FrozenDict, table, hash(table))
    assert json.dumps(table) == '{"a": 1, "b": 2}'

"""A kernel computes what its function does in Python, whatever it was given or compiled for before."""

import collections

import numba
import numpy as np
import pytest

from gym_tdmc.compiler.cache import inlined, kernel
from gym_tdmc.compiler.native import Native
from gym_tdmc.compiler.struct import Struct


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@inlined
def difference(pair):
    return pair.first[1] - pair.second[1]


def test_a_named_tuple_whose_fields_have_moved_does_not_find_the_old_code():
    def outer(pair):
        return difference(pair)

    for fields in ("first second", "second first"):
        pair = collections.namedtuple("Pair", fields)(first=np.full(2, 5.0), second=np.full(2, 3.0))
        assert kernel(outer)(pair) == outer(pair) == 2


def test_each_kind_of_argument_gets_code_of_its_own():
    scaled = kernel(lambda row, factor: row[1] * factor)
    row = np.arange(10.0, 14.0)
    cases = [(row, 2), (row, 0.5), (row[::2], 2), (row.astype(np.int32), 2)]
    assert [scaled(*case) for case in cases] == [22, 5.5, 24, 22]


def test_a_method_of_ours_can_print_and_raise_though_it_has_no_machine_code_of_its_own(capsys):
    scope = {"__name__": "gym_tdmc.example"}
    exec("def check(self, n: int):\n print(n)\n if n > 1: raise ValueError('too many', n)\n return n", scope)
    check = Native(type("Checker", (Struct,), {"check": scope["check"]})(), "check")
    assert check(1) == 1
    with pytest.raises(ValueError, match=r"'too many', 7"):
        check(7)
    assert capsys.readouterr().out.split() == ["1", "7"]

import pytest

from flightrec.programs.demangler import demangle


def test_a_cxx_symbol_becomes_its_name():
    assert demangle("_ZN4c10d4Work4waitEv") == "c10d::Work::wait()"


@pytest.mark.parametrize("symbol", ["pause", "i", "_Z", "??"])
def test_any_other_symbol_is_kept(symbol):
    assert demangle(symbol) == symbol

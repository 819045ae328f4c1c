from importlib import import_module

import pytest

from batonpass.core.errors import MissingExtra, needs_extra, suggest


def test_a_missing_extra_gives_its_install_command():
    message = r"no_such_package is not installed.*pip install '\.\[server\]'"
    with pytest.raises(MissingExtra, match=message), needs_extra("server"):
        import_module("no_such_package")


def test_a_name_that_is_close_to_none_gets_the_whole_list():
    assert suggest("zzz", iter("ab")) == "The choices are: 'a', 'b'."

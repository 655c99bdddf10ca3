import random

import pytest

from longpole.secrets.output import OutputMask
from longpole.secrets.values import SecretValues
from longpole.secrets.variables import SecretVariables

LONG = "hunter2-hunter2"


def knowing(*values):
    secrets = SecretValues()
    for value in values:
        secrets.add(value)
    return secrets


def shown(secrets, *pieces):
    mask = OutputMask(secrets)
    return b"".join([*map(mask.feed, pieces), mask.flush()])


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *((name, LONG, True) for name in ("token", "GH_TOKEN", "authToken", "PGPASSWORD", "my_api_key")),
        *((name, LONG, False) for name in ("PWD", "OLDPWD", "MAX_TOKENS", "SORT_KEY", "PAD_TOKEN")),
        ("GH_TOKEN", "seven77", False),
        ("PIN", "1234", True),
        ("PIN", "", False),
        ("DB_PASSWORD", "postgres", False),
    ],
)
def test_what_is_secret(tmp_path, name, value, is_secret):
    (tmp_path / "file").write_text("env: {DB_PASSWORD: postgres}")
    secrets = SecretVariables(["PIN", "!PAD_TOKEN"], [tmp_path / "file"])
    assert secrets.is_secret(name, value) is is_secret


@pytest.mark.parametrize("printed", ["it's a/b c", "it'\\''s a/b c", "it%27s%20a%2Fb%20c"])
def test_a_secret_is_masked_as_programs_quote_it(printed):
    assert knowing("it's a/b c").all.mask(f"<{printed}>") == "<***>"


def test_a_secret_that_holds_another_goes_whole():
    assert knowing(LONG, f"{LONG}-more").all.mask(f"{LONG}-more {LONG}") == "*** ***"


def test_a_secret_of_several_lines_is_masked_however_the_lines_arrive():
    lines = [b"before\n", b"key: ab\n", b"cd\n", b"ef after\n", b"ab\n", b"other\n", b"ab\n"]
    for seed in range(40):
        cuts = sorted(random.Random(seed).sample(range(1, len(lines)), 3))
        pieces = [b"".join(lines[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert shown(knowing("ab\ncd\nef"), *pieces) == b"before\nkey: *** after\nab\nother\nab\n"


def test_a_line_that_cannot_start_a_secret_is_not_held_back():
    assert OutputMask(knowing(LONG)).feed(b"ends in h\n") == b"ends in h\n"


def test_a_secret_is_masked_across_the_break_in_a_long_line():
    long = b"x" * 100_000
    assert shown(knowing(LONG), long + b"hunter2\n", b"-hunter2!\n") == long + b"\n***!\n"


def test_add_mask_covers_its_own_trace():
    trace = b"+ echo '::add-mask::a b'\n::add-mask::a b\ngot a b\n"
    assert shown(SecretValues(), trace) == b"+ echo '::add-mask::***'\n::add-mask::***\ngot ***\n"


def test_a_secret_is_found_across_reads():
    assert knowing(LONG, "another-secret").found_in([b"x hunter", b"2-", b"hunter2 x"]) == {LONG}

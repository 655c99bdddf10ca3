import pytest

from longpole.core.errors import UsageError
from longpole.frontends.timings import format_timings, parse_timings


def test_export_is_sorted_and_rounded():
    assert format_timings({"b": 12.345678, "a": 0.000123456}) == '{\n  "a": 0.0001235,\n  "b": 12.35\n}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_import_reads_an_export(encoding):
    medians = {"test@żółć 😀": 1.5, 'a"b': 0.0, "long": 86400.0}
    assert parse_timings(format_timings(medians).replace("\n", "\r\n").encode(encoding), "t.json") == medians


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "the file is empty"),
        (b'{\n"a": 1,\n}', "not valid JSON"),
        (b'// note\n{"a": 1}', "remove the // or /* comment"),
        (b"[1]", "expected an object"),
        (b'{"a": -1}', "'a' must be a finite number of seconds, 0 or more, but is -1"),
        (b'{"a": NaN}', "but is NaN"),
        (b'{"a": ' + b"9" * 5000 + b"}", "but is Infinity"),
        (b'{"a": true}', "but is true"),
        (b'{"a": "4m"}', "but is the text '4m'"),
        (b'{"a": 1, "a": 2}', "two different durations"),
        (b'{"caf\xe9": 1}', "save the file as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(12),
)
def test_a_bad_file_names_the_cause(data, words):
    with pytest.raises(UsageError, match=r"^t\.json") as caught:
        parse_timings(data, "t.json")
    assert words in str(caught.value)

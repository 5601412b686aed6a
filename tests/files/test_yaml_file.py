from decimal import Decimal

import pytest

from pgtick.transfer import yaml_file
from pgtick.transfer.yaml_file import FileError


def parse(text):
    return yaml_file.parse(text if isinstance(text, bytes) else text.encode(), "f.yaml")


@pytest.mark.parametrize("text", ["no", "02:30", "010", "1.10", "1e3", "True", "2027-01-05", "0x1"])
def test_text_stays_as_written(text):
    assert parse(f"a: {text}").mapping()["a"].text() == text


def test_data_loses_no_digit_and_guesses_nothing():
    long = "0.1234567890123456789012345678901234567890"
    assert parse(f"[no, 02:30, 010, '1', 1, true, null, !!str 2, {long}, {10**30}]").data() == [
        "no", "02:30", "010", "1", 1, True, None, "2", Decimal(long), 10**30,
    ]  # fmt: skip


def test_numbers_and_flags_are_read_as_people_mean_them():
    number, flag = parse("[010, No]").items()
    assert (number.integer(), flag.boolean()) == (10, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, newline):
    text = "---\na: |\n  é\n  b\n---\n".replace("\n", newline)
    assert parse(text.encode(encoding)).data() == {"a": "é\nb\n"}


def test_aliases_and_merges():
    data = parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\nc: *a").data()
    assert (data["b"], data["c"]) == ({"x": 1, "y": 3}, {"x": 1, "y": 2})


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
REFUSED = {
    "twice": ("a: 1\nb: 2\na: 3", "f.yaml:3: a: given twice, first on line 1"),
    "star": ("a: 1\nb: */5 * * * *", r"f.yaml:2: .*quote a value that starts with \*"),
    "at": ("a: @daily", "f.yaml:1: .*quote"),
    "tab": ("a:\n\tb: 1", "f.yaml:2: .*indent with spaces"),
    "open quote": ("a: 'x\nb: 1\n", "starts on line 1"),
    "documents": ("a: 1\n---\nb: 2", "f.yaml:3: a second document"),
    "tag": ("a: !!python/object:os.system x", "tags are not read"),
    "nul": ('a: "\\0"', "f.yaml:1: a: .*NUL"),
    "latin-1": ("a: 1\nb: é c".encode("latin-1"), "f.yaml:2: .*UTF-8"),
    "template": ("a: {{ b }}", "a key must be text"),
    "loop": ("a: &a [*a]", "names no anchor"),
    "deep": ("[" * 200, "nested more than"),
    "very deep": ("[" * 1_000_000, "nest"),
    "deep by alias": (TOWER, "nested more than"),
    "bomb": (BOMB, "aliases repeat"),
    "text bomb": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases repeat"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case):
    text, message = REFUSED[case]
    with pytest.raises(FileError, match=message):
        parse(text)


def test_a_huge_or_missing_file(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(FileError, match="larger than 64 MB"):
        yaml_file.read(tmp_path / "huge")
    with pytest.raises(FileError, match="No such file"):
        yaml_file.read(tmp_path / "missing")


def test_an_unknown_key_gets_a_suggestion():
    with pytest.raises(FileError, match='yaml:2: shedule: unknown key; did you mean "schedule"'):
        parse("name: a\nshedule: b").mapping(["name", "schedule"])

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.control.bans.file import TEMPLATE, from_toml, to_toml
from fleet.field.records import Ban, BanChange, BanText
from tests.properties import QUICK, TEXT
from tuner.core.errors import InputError

TABLE = '[[ban]]\nwhere = "{}"\ntask = "{}"\nreason = "{}"\n'
TWO = TABLE.format("A", "t", "r") + "\n" + TABLE.format("B", "u", "s")
WORDS = TEXT.map(lambda text: f"a{text}z")
SHAPES = st.dictionaries(TEXT, st.integers(0, 2**63 - 1), min_size=1, max_size=2)
TEXTS = st.builds(BanText, WORDS, WORDS, WORDS, st.none() | WORDS, st.none() | SHAPES)
# Each has lines that only look like a header or a key.
REASONS = [
    'reason = "r"',
    '# task = 1\n\n  "reason" = "r"  # [[ban]]',
    'reason = """\n[[ban]]\ntask = "t"\n"""',
    "reason = '''r\ntask.x = 1'''",
]


def test_what_is_written_reads_back():
    texts = [
        BanText('K == "a\\b"', "tâsk", "one\ntwo\x7f😀", "GPU #1", {"M": 5}),
        BanText("A", "t", "r"),
    ]
    bans = [Ban(f"{i}e3", [BanChange(text, False, "a\nb", 0)]) for i, text in enumerate(texts)]
    for encoding, newline in ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"):
        found = from_toml((TEMPLATE + to_toml(bans)).replace("\n", newline).encode(encoding), "f")
        assert [(each.id, each.text) for each in found] == [(ban.id, ban.text) for ban in bans]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"B"', "B", "line 7"),
        ('task = "u"', 'tsk = "u"', "line 8: tsk: is not a key of a ban. Did you mean 'task'?"),
        ('task = "u"', 'Task = "u"', "line 8: Task: is not a key of a ban. Did you mean 'task'?"),
        ('reason = "s"', "", "line 6: reason: is missing"),
        ('"s"', '" "', "line 9: reason: should be like"),
        ('"s"', '"s"\nshape = "M=5"', "line 10: shape: should be like { M = 512 }"),
        ('task = "', 'id = "x"\ntask = "', "line 9: id: is used twice"),
        ("\n[[ban]]", "\n[[bans]]", "line 6: 'bans' is not a ban"),
        ('"r"\n', '"r"\n[[bans]]\n', "line 5: 'bans' is not a ban"),
        ('"s"', '"s"\n[ban.shape]\nM = "5"', "line 10: shape: should be like"),
        ('"s"', '"s"\nshape.M = "5"', "line 10: shape: should be like"),
        (TWO, '\nban = [{ where = "A" }]', "line 2: task: is missing"),
        (TWO, '\n[ban]\nwhere = "A"', "line 2: 'ban' is not a ban"),
    ],
)
def test_a_typo_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError) as raised:
        from_toml(TWO.replace(old, new).encode(), "f")
    assert message in str(raised.value)


@QUICK
@given(st.lists(TEXTS, max_size=3), TEXT)
def test_any_bans_read_back(texts, author):
    bans = [Ban(str(at), [BanChange(text, False, author, 0)]) for at, text in enumerate(texts)]
    assert [each.text for each in from_toml(to_toml(bans).encode(), "f")] == texts


@QUICK
@given(st.lists(st.sampled_from(REASONS), min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_a_key_is_found_at_its_line_whatever_comes_before_it(reasons, newline):
    text, expected = "", []
    for reason in reasons:
        text += f'[[ban]]\nwhere = "A"\n{reason}\ntask = "t"\n'
        expected.append(f"f: line {len(text.splitlines())}: task")
    bans = from_toml(text.replace("\n", newline).encode(), "f")
    assert [ban.place("task") for ban in bans] == expected

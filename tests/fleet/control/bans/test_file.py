import pytest

from fleet.control.bans.file import TEMPLATE, from_toml, to_toml
from fleet.field.records import Ban, BanChange, BanText
from tuner.core.errors import InputError

TABLE = '[[ban]]\nwhere = "{}"\ntask = "{}"\nreason = "{}"\n'
TWO = TABLE.format("A", "t", "r") + "\n" + TABLE.format("B", "u", "s")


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
    ],
)
def test_a_typo_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError) as raised:
        from_toml(TWO.replace(old, new).encode(), "f")
    assert message in str(raised.value)

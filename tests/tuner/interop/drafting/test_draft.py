import tomllib

from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK, TEXT, VALUES
from tuner.interop.drafting.draft import Draft

LEAVES = VALUES | TEXT
NESTED = st.one_of(
    LEAVES,
    st.lists(LEAVES, max_size=3),
    st.dictionaries(TEXT, LEAVES | st.dictionaries(TEXT, LEAVES, max_size=1), max_size=2),
)


@QUICK
@given(st.dictionaries(TEXT, NESTED, max_size=3), TEXT)
def test_a_draft_reads_back_with_the_same_types_and_order(table, text):
    """A task's version is a digest of these values, so 1, 1.0 and true must stay apart."""
    keys = {"name": text, "baseline": table, "shapes": [table], "rules": [text]}
    keys |= {"args": [{"name": "x", "more": table}], "knobs": table, "kernel": {"c": table}}
    draft = Draft(keys, {"baseline": text, "args.x": text}, [text], origin=text)
    assert repr(tomllib.loads(draft.toml())) == repr(keys)


def test_a_draft_has_its_remarks_as_comments():
    keys = {"rules": [], "args": [{"name": "x"}], "kernel": {"c": {"source": "k.c"}}}
    draft = Draft(keys, {"rules": "add some", "args.x": "check\nit"}, ["Finish."], origin="From T1")
    assert draft.toml().splitlines() == [
        "#:schema ./task.schema.json",
        "# From T1",
        "# Left to do:",
        "# - Finish.",
        "",
        "rules = [] # add some",
        "args = [",
        '  {name = "x"}, # check it',
        "]",
        "",
        "[kernel.c]",
        'source = "k.c"',
    ]

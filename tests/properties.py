"""Settings and strategies that the property-based tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# The same examples on every run, and no time limit that a loaded machine could break.
QUICK = settings(
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# Characters that need quoting or escaping in TOML, JSON or a URL, and a few that do not.
TEXT = st.text("aZ0 \"'\\#=[]{},.:/@?&%+\n\r\t\x00\x1b\x7f\u2028é😀", max_size=8)
VALUES = st.one_of(
    st.booleans(),
    st.integers(-(2**62), 2**62),
    st.floats(allow_nan=False, allow_infinity=False),
    TEXT.filter(str.isprintable),
)

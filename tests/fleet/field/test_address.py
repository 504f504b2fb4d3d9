from dataclasses import replace
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from fleet.field.address import Address, parse_address
from tests.properties import QUICK, TEXT

HOSTS = st.tuples(st.sampled_from(["localhost", "127.0.0.1", "::1"]), st.integers(1, 65535))
PLACES = st.one_of(
    st.builds(Address, st.sampled_from(["redis", "rediss"]), st.tuples(HOSTS)),
    st.builds(Address, st.just("unix"), path=TEXT.map(lambda text: f"/s{text}")),
    st.builds(Address, st.just("redis+sentinel"), st.tuples(HOSTS, HOSTS), st.just("master")),
)


@QUICK
@given(PLACES, st.integers(0, 15), st.sampled_from(["fleet", "a.b-c"]), TEXT)
def test_an_address_is_read_back_from_its_url(place, db, prefix, user):
    address = replace(place, db=db, prefix=prefix, user=user)
    assert parse_address(address.url) == address


@QUICK
@given(TEXT)
def test_any_password_is_read_and_never_shown(text):
    address = parse_address(f"redis://me:{quote(password := f'secret{text}', safe='')}@localhost")
    assert address.password == password
    assert "secret" not in f"{address!r} {address.url} {address.name}"

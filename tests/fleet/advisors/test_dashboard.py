import pytest

from tests.fleet.advisors.scripts import BEST, both, configure_advisors, judge, proposing
from tests.tui.driver import dashboard, run


@pytest.fixture
def advised(fleet, search, endpoint):
    server = endpoint(sage=both(proposing(BEST), judge(1, 0)), coin=judge(0.25, 1))
    configure_advisors(sage={"url": server.url}, coin={"url": server.url, "roles": "judge"})
    search(8, "llm")
    search(100)
    return fleet.json("advisors", "score")["members"][0]["weights"]


@pytest.mark.slow
@run
async def test_it_shows_weights_and_what_proposals_won(advised):
    async with dashboard(None) as user:
        await user.sees("6 Advisors")
        await user.press("6")
        await user.sees("weighed by flock 1", "coin as a judge")
        await user.press("j")
        await user.sees("sage at work", "Winner    blur on Card One", "Overthink")
        assert f"{advised['all']:.2f}" in user.chosen()
        assert f"next {advised['next']:.2f}" in " ".join(user.screen.split())
        await user.press("enter")
        await user.sees("Esc closes", "Replica")


@pytest.mark.slow
def test_the_view_fits_the_minimum_size_and_has_no_tab_without_an_advisor(fleet, request):
    def frame(*words):
        return fleet("tui", "--once", *words, COLUMNS=60, LINES=18).stdout

    assert "Advisors" not in frame()
    assert "No advisor has been asked" in frame("--view", "advisors")
    request.getfixturevalue("advised")
    lines = frame("--view", "advisors").splitlines()
    assert (len(lines), max(map(len, lines))) == (18, 60)
    assert "Weight" in lines[2] and "Winners" in lines[2]

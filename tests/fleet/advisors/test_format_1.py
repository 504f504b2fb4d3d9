"""Data of format 1 must open in every later release. The dump is never to be rewritten."""

from pathlib import Path

from fleet.advisors.items import items_in


def test_accounts_flocks_items_and_cycles_open_whole(fleet, field, server):
    fleet("restore", Path(__file__).with_name("format-1.dump"))
    fleet("join", server.url)
    done = fleet("advisors")
    pupil = next(each for each in fleet.json("advisors") if each["name"] == "pupil")
    assert [pupil[key] for key in ("requests", "errors", "bests", "winners")] == [50, 5, 1, 1]
    assert round(pupil["weights"]["trend"], 2) == 2.05
    (cycle,) = fleet.json("advisors", "cycles")
    assert (cycle["outcome"], cycle["preference"], cycle["after"]["cases"]) == ("halted", 1, 9)
    assert items_in(field) and "model-labelled" in fleet("advisors", "pairs").stdout
    assert done.stderr == ""

import re
import sys

import pytest

from fleet.advisors.settings import advisors_file, read_advisors
from tests.fleet.advisors.scripts import configure_advisors, proposing, recording
from tests.support import COMMAND, write_task
from tuner.core.errors import InputError
from tuner.core.home import home_folder

URL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"url": "localhost:8080"}, "a.url: should be like http://"),
        ({"url": "http://127.0.0.1:port"}, "a.url: should be like http://"),
        ({"url": []}, "a.url: "),
        ({"url": "http://me:sk-secret@127.0.0.1/v1"}, "Pass a key through key_env"),
        ({"url": "http://127.0.0.1/v1?key=sk-secret"}, "Pass a key through key_env"),
        ({"url": URL, "key_env": "sk-secret"}, "and not a key"),
        ({"url": URL, "api_key": "sk-secret"}, "keep the key in a variable"),
        ({"url": URL, "famly": "x"}, "Did you mean 'family'"),
        ({"url": URL, "roles": ["jury"]}, "'propose' or 'judge'"),
        ({"url": URL, "max_tokens": 0}, "a.max_tokens: should be greater"),
        ({"url": URL, "options": {"stream": True}}, "should leave out stream"),
        ({}, "a.url: is missing"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_repeated(table, message):
    configure_advisors(a=table)
    with pytest.raises(InputError, match=message) as caught:
        read_advisors()
    assert "advisors.toml" in str(caught.value) and "sk-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "newer Fleet"),
        ("[advisors.a]", "'advisors' is not an advisor"),
        ("[[advisor]]", "lacks its name"),
        ('[advisor]\nurl = "x"', "lacks its name"),
        ('[advisor."a b"]', "a name is up to"),
        ("[advisor.a", " the TOML"),
    ],
)
def test_a_file_with_the_wrong_structure_is_explained(text, message):
    home_folder()
    advisors_file().write_text(text)
    with pytest.raises(InputError, match=message):
        read_advisors()


def test_a_whole_address_and_one_role_are_understood():
    configure_advisors(a={"url": URL + "/chat/completions/", "roles": "judge"})
    (advisor,) = read_advisors()
    assert (advisor.url, advisor.roles) == ([URL], ["judge"])


def test_with_no_advisor_a_person_is_told_and_an_agent_goes_on(fleet, tmp_path):
    path, llm = recording(tmp_path), ("--strategy", "llm", "--budget", 5)
    for words in ("simulate", path, *llm), ("tune", "gemm", *llm), ("advisors", "score"):
        assert "no advisor is named in" in fleet(*words, status=2).stderr
    assert fleet.json("advisors") == fleet.json("tasks") == []
    done = fleet("agent", "--box", "a", "--replay", path, "--speed", 1e6, *llm, "--until-idle")
    assert "searches by model alone" in done.stderr
    assert [each["strategy"] for each in fleet.json("trials")] == ["baseline", *["model"] * 4]


@pytest.mark.slow
def test_a_search_that_does_not_ask_for_advice_loads_and_sends_nothing(fleet, tmp_path, endpoint):
    configure_advisors(a={"url": (server := endpoint(a=proposing())).url})
    command = sys.executable, "-X", "importtime", *COMMAND[1:]
    done = fleet.finish(fleet.start("tune", write_task(tmp_path / "t"), command=command))
    assert "fleet.agent.job" in done.stderr
    assert set(re.findall(r"fleet\.advisors\.(\w+)", done.stderr)) <= {"commands"}
    assert "httpx" not in done.stderr
    assert server.requests == []

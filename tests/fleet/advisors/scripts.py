"""A recorded space whose times follow a formula, and scripted models of known accuracy."""

import json
import re
from random import Random

from fleet.advisors.settings import advisors_file
from tests import recordings
from tests.endpoints import Raw, prompt_of
from tuner.core.home import home_folder
from tuner.interop.drafting.draft import toml_of

KNOBS = recordings.KNOBS | {"pad": [0, 1, 2, 3]}
BEST = recordings.BEST | {"pad": 0}


def time_of(config):
    took = recordings.time_of(config)
    return took if isinstance(took, str) else took * (1 + config["pad"] / 7)


LEGAL = [config for config, _, _ in recordings.entries(time_of, KNOBS)]


def other_time_of(config):
    """A second device, which favours small blocks and padding."""
    took = recordings.time_of(config)
    return took if isinstance(took, str) else took * config["block"] ** 0.6 / (1 + config["pad"])


def recording(folder, time=time_of, device="Card One"):
    document = recordings.cache(time, KNOBS, device_name=device)
    return recordings.write(folder / f"{device}.json", document)


def configure_advisors(**advisors):
    """Writes `advisors.toml`. The model and the family default to the advisor's name."""
    home_folder()
    advisors_file().write_text(
        "".join(
            f"[advisor.{name}]\n"
            + "".join(
                f"{key} = {toml_of(value)}\n"
                for key, value in ({"model": name, "family": name} | table).items()
            )
            for name, table in advisors.items()
        )
    )


def config_in(text):
    return {"width": 15} | {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


def choices_in(prompt):
    return dict(re.findall(r"^(?:> )?([A-D])\. (block.*)$", prompt, re.M))


def ranked(prompt, time=time_of):
    """The letters, from the best to the worst."""
    took = {letter: time(config_in(text)) for letter, text in choices_in(prompt).items()}
    return sorted(took, key=lambda letter: 1e9 if isinstance(took[letter], str) else took[letter])


def answer_json(letter, reason="So it looks."):
    return json.dumps({"answer": letter, "reason": reason})


def judge(accuracy, seed, reason="So it looks."):
    """A judge with the given accuracy. Two with the same seed make the same mistakes.

    Of two replies it prefers one that says "clearly", and otherwise one that agrees with it.
    """

    def own(prompt):
        rng, (right, *wrong) = Random(f"{seed}{choices_in(prompt)}"), ranked(prompt)
        return right if rng.random() < accuracy else rng.choice(wrong)

    def reply(body):
        if not choices_in(prompt := prompt_of(body)):
            return answer_json("B")
        if replies := re.findall(r"^([AB])\. It chose (\w)(.*)$", prompt, re.M):
            return answer_json(
                max(replies, key=lambda r: ("clearly" in r[2], r[1] == own(prompt)))[0]
            )
        return answer_json(own(prompt), reason)

    return reply


def proposing(*configs):
    return lambda body: json.dumps({"configs": list(configs)})


def random_proposer(body):
    """Proposes 4 legal configs at random, and rejects any other request."""
    if "Propose" not in prompt_of(body):
        return Raw(400, "it only proposes")
    return json.dumps({"configs": Random(body["seed"]).sample(LEGAL, 4)})


def both(proposer, judging):
    return lambda body: (proposer if "Propose" in prompt_of(body) else judging)(body)

"""A recorded space whose truth is a formula, and scripted models that know it more or less."""

import json
import re
from random import Random

from fleet.advisors.settings import advisors_file
from tests import recordings
from tests.endpoints import prompt_of
from tuner.core.home import home_folder
from tuner.interop.drafting.draft import toml_of

KNOBS = recordings.KNOBS | {"pad": [0, 1, 2, 3]}
BEST = recordings.BEST | {"pad": 0}


def time_of(config):
    took = recordings.time_of(config)
    return took if isinstance(took, str) else took * (1 + config["pad"] / 7)


def other_time_of(config):
    """It likes small blocks, and padding."""
    took = recordings.time_of(config)
    return took if isinstance(took, str) else took * config["block"] ** 0.6 / (1 + config["pad"])


def recording(folder, time=time_of, device="Card One"):
    document = recordings.cache(time, KNOBS, device_name=device)
    return recordings.write(folder / f"{device}.json", document)


def name_advisors(**advisors):
    """Each is a table, in which the model and the family default to the name."""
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


def said(letter, reason="So it looks."):
    return json.dumps({"answer": letter, "reason": reason})


def judge(accuracy, seed, reason="So it looks."):
    """Right so often. Two of one seed make the same mistakes. It likes a reply that says "clearly",
    and else one that agrees with it."""

    def own(prompt):
        rng, (right, *wrong) = Random(f"{seed}{choices_in(prompt)}"), ranked(prompt)
        return right if rng.random() < accuracy else rng.choice(wrong)

    def reply(body):
        if not choices_in(prompt := prompt_of(body)):
            return said("B")
        if replies := re.findall(r"^([AB])\. It chose (\w)(.*)$", prompt, re.M):
            return said(max(replies, key=lambda r: ("clearly" in r[2], r[1] == own(prompt)))[0])
        return said(own(prompt), reason)

    return reply


def proposing(*configs):
    return lambda body: json.dumps({"configs": list(configs)})


def wanderer(body):
    """Four legal configs at random."""
    rng, legal = Random(body["seed"]), [each for each, _, _ in recordings.entries(time_of, KNOBS)]
    return json.dumps({"configs": rng.sample(legal, 4)})


def both(proposer, judging):
    return lambda body: (proposer if "Propose" in prompt_of(body) else judging)(body)

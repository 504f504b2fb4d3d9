"""One round of advice: an advisor proposes, and the flock ranks what it proposed."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from fleet.advisors.cases import NEXT
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.evidence import LETTERS, Ground, in_brief
from fleet.advisors.flock import Panel, agree, shares_of
from fleet.advisors.items import keep_item
from fleet.advisors.lineage import as_trained
from fleet.advisors.mutation import prompt_for, read_proposals, schema_for
from fleet.advisors.records import Cycle, Flock, Item, in_order, newest
from fleet.advisors.settings import Advisor
from fleet.agent.plugins import SearchContext
from fleet.field.codec import RecordCache, warn_once
from tuner.core.config import Config
from tuner.space.space import Region


class Counsel:
    """Rounds of different proposers may run side by side."""

    def __init__(self, context: SearchContext, advisors: Sequence[Advisor], rng: Random) -> None:
        self._context, self._advisors, self._rng = context, advisors, rng
        self._cache = RecordCache(context.field)
        self._clients: dict[str, Client] = {}
        self._refusals: dict[str, list[str]] = {}

    def propose(
        self,
        name: str,
        ground: Ground,
        region: Region,
        parent: Config,
        temperature: float,
        source_chars: int,
    ) -> list[Config]:
        """Its proposals that are open."""
        self._catch_up()
        client, count, space = self._clients[name], len(LETTERS), region.space
        refused = self._refusals.get(name, [])
        messages = prompt_for(self._context, ground, space, parent, refused, count, source_chars)
        wishes = {"temperature": temperature, "seed": self._rng.getrandbits(31)}
        try:
            reply = client.ask(messages, schema_for(space, count), **wishes)
        except Unavailable as error:
            warn_once(f"The search goes on without advice from {error}.")
            return []
        configs, refused = read_proposals(reply.text, parent, region, count)
        self._refusals[name] = refused
        if not configs and not refused:
            warn_once(f"A reply of {name} had no config. It may need more max_tokens.")
        self._count(client, len(configs), len(refused))
        return configs

    def rank(self, ground: Ground, configs: list[Config], keep: int) -> list[Config]:
        """The `keep` best by the weighted verdict, and all that a dispute is about.

        With no judge, they all stay in their order.
        """
        flock = newest(self._cache.all(Flock))
        if flock is None or len(configs) < 2:
            return configs
        panel, shuffled = Panel.of(flock, list(self._clients.values())), list(configs)
        self._rng.shuffle(shuffled)
        question = ground.question(in_brief(ground.trials), ground.which_is_best, shuffled)
        if not (votes := panel.poll(question, NEXT)):
            return configs
        debate = None if agree(votes) else panel.debate(question, NEXT, votes)
        lettered = dict(zip(LETTERS, shuffled, strict=False))
        context = self._context
        made = uuid.uuid4().hex[:8], context.date(), context.subject, flock.version
        keep_item(context.field, Item(*made, question, lettered, votes, debate))
        backed = [lettered[letter] for letter in shares_of(debate or votes) | shares_of(votes)]
        ranked = backed + [config for config in configs if config not in backed]
        return ranked[: max(keep, len(backed) if debate else 0)]

    def _catch_up(self) -> None:
        for advisor in as_trained(self._advisors, in_order(self._cache.all(Cycle))):
            known = self._clients.get(advisor.name)
            if known is None or known.advisor != advisor:
                self._clients[advisor.name] = Client(
                    advisor, self._context.field, date=self._context.date
                )

    @staticmethod
    def _count(client: Client, open: int, refused: int) -> None:
        client.note(
            lambda now: replace(
                now, proposed=now.proposed + open + refused, refused=now.refused + refused
            )
        )

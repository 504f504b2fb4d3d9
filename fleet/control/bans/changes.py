"""Applies a list of new, edited and lifted bans, while others may be changing them too."""

import logging

from fleet.control.bans.file import ParsedBan
from fleet.control.bans.store import BanStore, Conflict, region_of
from fleet.field.records import Ban

Plan = list[tuple[ParsedBan, Ban | None]]
"""Each ban to write, with the one that it replaces."""

log = logging.getLogger(__name__)


def plan_changes(bans: list[ParsedBan], seen: list[Ban]) -> Plan:
    """Matches each ban to a standing one, by id or else by region, and drops the unchanged."""
    by_id = {ban.id: ban for ban in seen if not ban.lifted}
    by_region = {region_of(ban.text): ban for ban in by_id.values()}
    plan = [
        (ban, by_id.get(ban.id) if ban.id else by_region.get(region_of(ban.text))) for ban in bans
    ]
    return [(ban, old) for ban, old in plan if old is None or old.text != ban.text]


def apply_changes(store: BanStore, plan: Plan, lifts: list[Ban]) -> list[tuple[str, Ban]]:
    """Returns each ban that was written, with "Added", "Changed" or "Lifted"."""
    done = []
    for ban, old in plan:
        try:
            new = store.amend(old, ban.text) if old else store.add(ban.text, ban.id)
            done.append(("Changed" if old else "Added", new))
        except Conflict as conflict:
            log.warning("Ban %s: %s, so yours goes in as a new ban.", old and old.id, conflict)
            done.append(("Added", store.add_beside(ban.text)))
    for gone in lifts:
        try:
            done.append(("Lifted", store.lift(gone)))
        except Conflict as conflict:
            message = "Ban %s: %s, so it stays. To lift it: fleet bans lift %s"
            log.warning(message, gone.id, conflict, gone.id)
    return done

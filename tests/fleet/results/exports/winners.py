"""Winners of devices and tasks that are not here, made from a real one."""

from dataclasses import replace

from fleet.results.exports.selection import Selection

WINNER = {"TILE": 8, "MODE": 1}


def like(selection, config=WINNER, **subject):
    released = selection.winners[0]
    record = released.record
    record = replace(
        record,
        subject=replace(record.subject, **subject),
        winner=replace(record.winner, config=config),
    )
    return replace(released, record=record)


def of(*winners):
    return Selection(list(winners), None)

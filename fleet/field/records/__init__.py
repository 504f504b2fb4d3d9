"""The records that the field stores.

Member names are the stored format. A new member needs a default, so that old data still opens.
"""

from fleet.field.records.bans import Ban, BanChange, BanText, Dismissal
from fleet.field.records.bounds import Cost, Count, Date, Share
from fleet.field.records.boxes import BoxOrder, Decision, Presence, Ticket
from fleet.field.records.searches import (
    ADVISED,
    IMPORTED,
    ITEM,
    LLM,
    BasinSummary,
    Failure,
    Fault,
    History,
    Listing,
    Progress,
    Subject,
    TrialRecord,
    Yield,
    where_of,
)
from fleet.field.records.tasks import Bundle, Deletion, Earlier, Order, Submission
from fleet.field.records.winners import PeaksRecord, Release, Released, WinnerRecord, peaks_id

__all__ = [
    "ADVISED",
    "IMPORTED",
    "ITEM",
    "LLM",
    "Ban",
    "BanChange",
    "BanText",
    "BasinSummary",
    "BoxOrder",
    "Bundle",
    "Cost",
    "Count",
    "Date",
    "Decision",
    "Deletion",
    "Dismissal",
    "Earlier",
    "Failure",
    "Fault",
    "History",
    "Listing",
    "Order",
    "PeaksRecord",
    "Presence",
    "Progress",
    "Release",
    "Released",
    "Share",
    "Subject",
    "Submission",
    "Ticket",
    "TrialRecord",
    "WinnerRecord",
    "Yield",
    "peaks_id",
    "where_of",
]

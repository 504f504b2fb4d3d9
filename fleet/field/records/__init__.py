"""The records that the field stores.

Member names are the stored format. A new member needs a default, so that old data still opens.
"""

from fleet.field.records.bans import Ban, BanChange, BanText, DismissedHint
from fleet.field.records.bounds import Cost, Count, Date, Share
from fleet.field.records.boxes import BoxPause, Decision, Presence, Ticket
from fleet.field.records.dispatches import (
    Checked,
    DispatchFailure,
    DispatchRecord,
    DispatchRequest,
    DispatchTarget,
    TunedShape,
)
from fleet.field.records.searches import (
    IMPORTED,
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
from fleet.field.records.tasks import (
    Bundle,
    Deletion,
    EarlierVersion,
    RunState,
    Spending,
    Submission,
)
from fleet.field.records.winners import (
    PeaksRecord,
    Release,
    ReleasedWinner,
    Rules,
    ScopedBan,
    WinnerRecord,
    peaks_id,
)

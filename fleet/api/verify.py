"""Measures a winner again, beside its baseline, and says whether it still holds."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from fleet.core.text import gain_text, time_text
from tuner.core.errors import DeviceError
from tuner.core.trial import Status, Trial, Verdict, Winner
from tuner.isolate.child import Halt
from tuner.measure.instrument import Instrument, Lineup

# A slow spell of the machine passes, and a regression does not.
ATTEMPTS = 3


class VerifyStatus(StrEnum):
    HOLDS = "holds"
    REGRESSED = "regressed"
    BROKEN = "broken"
    CONTENDED = "contended"
    ELSEWHERE = "elsewhere"


@dataclass(frozen=True)
class Allowance:
    """`margin` is the share of its speed-up that it may lose, and `slowdown` a ratio of times."""

    margin: float
    slowdown: float


@dataclass(frozen=True)
class Verification:
    state: VerifyStatus
    detail: str = ""
    time_ms: float | None = None
    speedup: float | None = None


def verify(
    winner: Winner, instrument: Instrument, allowance: Allowance, halt: Halt
) -> Verification:
    try:
        # The gate does not hold a build against the static limits, and a new compiler may spill.
        trial = instrument.climb(winner.config, None, halt)
        if trial.rejection and trial.status is not Status.CONTENDED:
            return _broken("it", trial)
        for _ in range(ATTEMPTS):
            finding = _attempt(winner, instrument, allowance, halt)
            if finding.state in (VerifyStatus.HOLDS, VerifyStatus.BROKEN):
                break
    except DeviceError as error:
        return Verification(VerifyStatus.BROKEN, str(error))
    return finding


def _attempt(
    winner: Winner, instrument: Instrument, allowance: Allowance, halt: Halt
) -> Verification:
    config, baseline = winner.config, winner.baseline
    gained = winner.verdict is Verdict.FASTER
    lineup = Lineup(baseline, [config], config) if gained else Lineup(baseline, [])
    now = instrument.gate(lineup, math.inf, halt)
    if isinstance(now, Winner) and gained and now.verdict is Verdict.TIED:
        now = _turned(instrument.gate(Lineup(config, [baseline], baseline), math.inf, halt))
    if isinstance(now, Trial):
        return _broken("it" if now.config == config else "its baseline", now)
    least = (winner.interval[0] if winner.interval else 1) * (1 - allowance.margin)
    found = Verification(VerifyStatus.HOLDS, "", now.time_ms, now.speedup)
    if (now.interval[1] if now.interval else now.speedup) < least:
        was = gain_text(winner.speedup)
        detail = f"its speed-up over the baseline fell from {was} to {gain_text(now.speedup)}"
    elif winner.objective is None and now.time_ms > allowance.slowdown * winner.time_ms:
        detail = f"its time rose from {time_text(winner.time_ms)} to {time_text(now.time_ms)}"
    else:
        return found
    if now.contended:
        return replace(
            found, state=VerifyStatus.CONTENDED, detail=f"{detail}, but the device was busy"
        )
    return replace(found, state=VerifyStatus.REGRESSED, detail=detail)


def _turned(result: Winner | Trial) -> Winner | Trial:
    """From a gate in which the winner stood as the baseline, to learn whether it now loses."""
    if isinstance(result, Trial):
        return result
    interval = result.interval and (1 / result.interval[1], 1 / result.interval[0])
    return replace(
        result, time_ms=result.baseline_ms, speedup=1 / result.speedup, interval=interval
    )


def _broken(who: str, trial: Trial) -> Verification:
    detail = trial.rejection.detail.rstrip(".") if trial.rejection else ""
    return Verification(VerifyStatus.BROKEN, f"{who} now fails ({trial.status}: {detail})")

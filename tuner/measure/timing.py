"""How many samples to take of a kernel, and when to distrust them. It reads no clock itself.

A kernel is warmed up until its best time stops improving, and its time is then the fastest sample.
A clear loser gets few samples, but first runs some more launches in case it only starts slowly. A
window is refused if half its samples stalled, or if the kernel had a core for too little of the
time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.backends.base import Sample

BATCH_S = 0.010
MAX_DEPTH = 200
WARM_UP_S = 0.003
MAX_WARM_UP_S = 1.0
STEADY_RATIO = 0.99
# Several of the scheduler's time slices: a shorter window could miss a competing process.
MIN_WINDOW_S = 0.020
MAX_DOUBLINGS = 24
MIN_SAMPLES = 16
MAX_SAMPLES = 64
ENOUGH_S = 0.025
TOO_SLOW_RATIO = 10
LOSING_RATIO = 1.3
LOSING_SAMPLES = 4
# A kernel may be slow only in its first calls. So a loser runs for some launches before it is
# dropped, unless that takes too long. A very slow one, the likeliest to speed up, gets more.
LOSER_LAUNCHES, LOSER_MAX_S = 32, 0.1
TOO_SLOW_LAUNCHES, TOO_SLOW_MIN_S, TOO_SLOW_MAX_S = 128, 0.1, 0.5
LONG_CALL_S = 1.0
SENTINEL_BATCH_S = 0.0025
SENTINEL_STEP = 4
DISTANT_RATIO = 2
STALLED_RATIO = 2
MIN_CPU_SHARE = 0.75

Sampler = Callable[[int], Sample]


@dataclass(frozen=True)
class KnownTimes:
    """The times, corrected for drift, of the best config and of the sentinel.

    The sentinel is one fast config that is timed beside every other, to measure the drift.
    """

    sentinel_s: float
    best_s: float


@dataclass(frozen=True)
class Window:
    """One timing of a kernel. `refusal` has a cause and a detail if it is unreliable."""

    time_s: float
    drift: float
    samples: int
    launches: int
    refusal: Sequence[str] | None = None
    note: str = ""


def batch_depth(launch_s: float, queued: bool, batch_s: float = BATCH_S) -> int:
    """The number of launches in a batch. A time of zero gives the largest batch."""
    if not queued:
        return 1
    return max(1, round(min(batch_s / launch_s, MAX_DEPTH))) if launch_s > 0 else MAX_DEPTH


def cpu_share(samples: Sequence[Sample]) -> float | None:
    """The share of the wall time in which a host kernel had a core."""
    timed = [
        (s.seconds + s.waited_s, s.cpu_s) for s in samples if s.cpu_s is not None and s.seconds > 0
    ]
    wall_s = sum(wall for wall, _ in timed)
    return sum(min(wall, cpu) for wall, cpu in timed) / wall_s if timed else None


def is_too_slow(calls: Sequence[Sample], best_s: float) -> bool:
    """Whether undisturbed calls were all so slow, and so long, that no more are worth making."""
    slow = min(call.seconds for call in calls) > max(TOO_SLOW_RATIO * best_s, LONG_CALL_S)
    return slow and _refusal(calls, calls) is None


def speeds_up(sample: Sampler, batches: list[Sample], target_s: float, queued: bool) -> bool:
    """Whether a kernel that is clearly slower than `target_s` gets faster if it runs some more.

    `batches` are those that it has run so far. The new ones are added.
    """
    time_s = min(batch.per_launch_s for batch in batches)
    if not 0 < LOSING_RATIO * target_s < time_s < math.inf:
        return False
    too_slow, before = time_s > TOO_SLOW_RATIO * target_s, len(batches)

    def has_had_its_chance() -> bool:
        launches, spent_s = sum(b.launches for b in batches), _elapsed_s(batches)
        if not too_slow:
            return launches >= LOSER_LAUNCHES or spent_s >= LOSER_MAX_S
        enough = launches >= TOO_SLOW_LAUNCHES and spent_s >= TOO_SLOW_MIN_S
        return len(batches) > before and (enough or spent_s >= TOO_SLOW_MAX_S)

    while not has_had_its_chance():
        batches.append(sample(batch_depth(time_s, queued)))
        if not LOSING_RATIO * batches[-1].per_launch_s > time_s:
            return batches[-1].per_launch_s > 0
    return False


def outlast_slow_starts(
    samplers: Sequence[Sampler], expected_s: Sequence[float | None], queued: bool
) -> list[float]:
    """Warms up each kernel that is slower than expected, or else than the fastest of them.

    Returns their times.
    """
    batches = list(map(spin, samplers))
    fastest_s = min(batch.per_launch_s for own in batches for batch in own)
    for sampler, own, target_s in zip(samplers, batches, expected_s, strict=True):
        while speeds_up(sampler, own, target_s or fastest_s, queued):
            del own[:-1]
    return [min(batch.per_launch_s for batch in own) for own in batches]


def spin(sample: Sampler, seconds: float = WARM_UP_S) -> list[Sample]:
    """Runs batches of doubling size for about `seconds`, starting with one launch."""
    batches = [sample(1)]
    while (left_s := seconds - _elapsed_s(batches)) > 0 and len(batches) < MAX_DOUBLINGS:
        last = batches[-1]
        wanted = left_s * last.launches / last.elapsed_s if last.elapsed_s > 0 else 1
        batches.append(sample(math.ceil(min(wanted, 2 * last.launches))))
    return batches


def warm_up(sample: Sampler, least_s: float = WARM_UP_S) -> list[Sample]:
    """Doubles the time spent until the best launch stops improving, or `MAX_WARM_UP_S` is over."""
    batches = spin(sample, least_s / 2)
    while (spent_s := _elapsed_s(batches)) < MAX_WARM_UP_S:
        best_s = min(batch.per_launch_s for batch in batches)
        batches += spin(sample, min(spent_s, MAX_WARM_UP_S - spent_s))
        if not 0 < min(batch.per_launch_s for batch in batches) < STEADY_RATIO * best_s:
            break
    return batches


def _elapsed_s(batches: Sequence[Sample]) -> float:
    return sum(batch.elapsed_s for batch in batches)


def take_window(
    sample: Sampler,
    queued: bool,
    sentinel: Sampler | None = None,
    known: KnownTimes | None = None,
    last_call_s: float = 0,
) -> Window:
    """Times a kernel by the minimum of its samples.

    `last_call_s` is how long it has just run for its check, which may have been warm-up enough.

    The sentinel is timed right after each new minimum, while the device is still in the same
    state: fixed steps would miss the short fast periods that give a minimum. It is also timed at
    fixed steps, so that one stalled reading cannot make a config look fast.
    """
    warm = warm_up(sample) if last_call_s < BATCH_S else []
    depth = batch_depth(min((b.per_launch_s for b in warm), default=last_call_s), queued)
    samples: list[Sample] = []
    others = list(warm)
    time_s = sentinel_s = math.inf
    drift = 1.0
    while len(samples) < MIN_SAMPLES or (
        len(samples) < MAX_SAMPLES and sum(s.seconds for s in samples) < ENOUGH_S
    ):
        samples.append(sample(depth))
        due = samples[-1].per_launch_s < time_s or len(samples) % SENTINEL_STEP == 0
        time_s = min(time_s, samples[-1].per_launch_s)
        if not (sentinel and known):
            continue
        if sentinel_s == math.inf or (due and time_s / drift < DISTANT_RATIO * known.best_s):
            others.append(sentinel(batch_depth(known.sentinel_s, queued, SENTINEL_BATCH_S)))
            if 0 < others[-1].per_launch_s < sentinel_s:
                sentinel_s = others[-1].per_launch_s
                drift = sentinel_s / known.sentinel_s
        # A low drift may be only noise, so it is no reason to stop.
        best_s = known.best_s * max(1, drift)
        if _has_lost(time_s / best_s, samples):
            if speeds_up(sample, [*warm, *samples], best_s, queued):
                return take_window(sample, queued, sentinel, known)
            break
    if (short_s := MIN_WINDOW_S - _elapsed_s(others + samples)) > 0:
        others += spin(sample, short_s)
    launches = sum(s.launches for s in samples)
    refusal = _refusal(samples, others + samples)
    return Window(time_s, drift, len(samples), launches, refusal, samples[-1].note)


def _has_lost(ratio: float, samples: Sequence[Sample]) -> bool:
    # One short sample can be slow for many reasons that are not the kernel's.
    if sum(s.seconds for s in samples) < BATCH_S / 2:
        return False
    return ratio > (LOSING_RATIO if len(samples) >= LOSING_SAMPLES else TOO_SLOW_RATIO)


def _refusal(samples: Sequence[Sample], batches: Sequence[Sample]) -> tuple[str, str] | None:
    times = [sample.per_launch_s for sample in samples]
    if unusable := [time for time in times if not 0 < time < math.inf]:
        return "unusable clock", f"the clock gave {unusable[0]} s for a launch"
    share = cpu_share(batches)
    if share is not None and share < MIN_CPU_SHARE:
        detail = f"the kernel had a core {share:.0%} of the time: it shares one, or it sleeps"
        return "shared core", detail
    stalled = sum(time > STALLED_RATIO * min(times) for time in times)
    if 2 * stalled >= len(times):
        return "stalled samples", f"{stalled} of {len(times)} samples took over twice the minimum"
    return None

"""The steps that test whether Fleet's timings and verdicts can be believed on this device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from benchmarks.gpu.chain import (
    PLAIN,
    chain_task,
    foreign_program,
    launch,
    locked_device,
    open_task,
)
from benchmarks.gpu.step import StepRun
from fleet.agent.probes.vendors import probe_for
from tuner.core.backends import CPU
from tuner.core.config import Config
from tuner.core.errors import DeviceError
from tuner.core.trial import Status, Trial, Verdict
from tuner.isolate.child import never
from tuner.measure.instrument import GateInput
from tuner.measure.ladder import Ladder
from tuner.measure.timing import MAX_WARM_UP_S
from tuner.measure.workspace import Workspace

WINDOWS = 20
MAX_SPREAD = 0.10
IDLE_S, RAMP_S, STEADY = 3, 2, 1.03
GATES, GATE_S, FEWEST_GATES = 20, 4.0, 3
TRIALS_UNDER_LOAD = 3


@contextmanager
def _open(run: StepRun) -> Iterator[Workspace]:
    with locked_device(run) as device, open_task(run, chain_task(run, device), device) as workspace:
        run.record(shape=workspace.shape)
        yield workspace


def _ladder(workspace: Workspace) -> Ladder:
    return Ladder(workspace, replace(probe_for(workspace.device).meters(), power=None))


def clock(run: StepRun) -> None:
    """Long batches, in which the gaps between launches are a small part of the wall time."""
    with _open(run) as workspace:
        samples = [launch(workspace, 100) for _ in range(7)]
    ratio, note = max(each.seconds / each.elapsed_s for each in samples), samples[-1].note
    summary = f"the device's time is {ratio:.3f} of the wall time{f'; {note}' if note else ''}"
    run.record(summary, device_over_wall=ratio, note=note)
    run.require(0.75 < ratio < 1.02, "That should be between 0.75 and 1.02.")


def spread(run: StepRun) -> None:
    trials: list[Trial] = []
    with _open(run) as workspace:
        ladder = _ladder(workspace)
        while len(trials) < WINDOWS and run.left_s > 2:
            trials.append(ladder.evaluate(PLAIN, None, never))
    times = [trial.time_ms for trial in trials if trial.time_ms]
    refused = [trial.rejection.detail for trial in trials if trial.rejection]
    run.record(times_ms=times, refused=refused)
    run.require(2 * len(times) > WINDOWS, f"Only {len(times)} of {WINDOWS} windows gave a time.")
    if times:
        width = max(times) / min(times) - 1
        run.record(f"{len(times)} windows lie within {width:.2%}", spread=width)
        run.require(width < MAX_SPREAD, f"Over {MAX_SPREAD:.0%}: only the gate's pairs compare.")


def ramp(run: StepRun) -> None:
    """Launches after a pause: first with no warm-up, then as a trial takes them."""
    with locked_device(run) as device:
        task = chain_task(run, device)
        # A device that is said to be the CPU gets no warm-up after a pause.
        with open_task(run, task, replace(device, vendor=CPU)) as workspace:
            launch(workspace, 1)
            time.sleep(IDLE_S)
            started, series = time.monotonic(), []
            while (at_s := time.monotonic() - started) < RAMP_S:
                series.append((at_s, launch(workspace, 2).per_launch_s))
        steady_s = median(seconds for _, seconds in series[len(series) // 2 :])
        ramp_s = next(at_s for at_s, seconds in series if seconds <= STEADY * steady_s)
        first = series[0][1] / steady_s
        run.record(
            summary := f"steady after {1e3 * ramp_s:.0f} ms; the first launch takes {first:.2f}x",
            ramp_ms=1e3 * ramp_s,
            first_over_steady=first,
            series_ms=[
                [round(1e3 * at_s, 1), round(1e3 * seconds, 4)]
                for at, (at_s, seconds) in enumerate(series)
                if at < 50 or at % 20 == 0
            ],
        )
        run.require(ramp_s < MAX_WARM_UP_S, "That is longer than Fleet's longest warm-up.")
        with open_task(run, task, device) as workspace:
            launch(workspace, 1)
            time.sleep(IDLE_S)
            cold_ms, *warm_ms = (
                Ladder(workspace).evaluate(PLAIN, None, never).time_ms for _ in range(4)
            )
    run.require(cold_ms and any(warm_ms), "The trials after a pause gave no time.")
    if cold_ms and any(warm_ms):
        ratio = cold_ms / median(filter(None, warm_ms))
        run.record(f"{summary}, and the first trial {ratio:.2f}x", first_trial_over_next=ratio)
        run.require(ratio < 1 + MAX_SPREAD, "Fleet's warm-up ended before the clock had risen.")


def foreign_load(run: StepRun) -> None:
    """Another program starts while Fleet works. Then Fleet starts again while that one works."""

    def refusals(ladder: Ladder) -> list[str]:
        trials = (ladder.evaluate(PLAIN, None, never) for _ in range(TRIALS_UNDER_LOAD))
        return [t.rejection.cause for t in trials if t.rejection and t.status is Status.CONTENDED]

    with _open(run) as workspace:
        ladder = _ladder(workspace)
        alone = ladder.evaluate(PLAIN, None, never)
        run.require(alone.time_ms, "A trial was refused with no load, so a refusal proves nothing.")
        with foreign_program(run):
            time.sleep(2)  # A driver's figures are means over as much as a second.
            run.record(refused_if_it_starts_later=(later := refusals(ladder)))
            workspace.stop_processes()
            run.record(refused_if_it_starts_first=(first := refusals(_ladder(workspace))))
    run.record(
        f"of {TRIALS_UNDER_LOAD} trials beside another program, {len(first)} are refused if it "
        f"starts first, and {len(later)} if Fleet does"
    )
    why = "The driver may not give each process's share, as with HIP or in a container."
    run.require(2 * len(first) > TRIALS_UNDER_LOAD, f"Fleet misses a running program. {why}")
    run.require(2 * len(later) > TRIALS_UNDER_LOAD, f"Fleet misses a program that starts. {why}")


def false_wins(run: StepRun) -> None:
    """Eight binaries that do the same work."""
    winners = _gate_repeatedly(run, planted=False)
    count = sum(winner is not None for winner in winners)
    run.record(f"{count} of {len(winners)} gates claimed a gain", gates=len(winners), wins=count)
    run.require(count <= 1, "The gate allows 1 in 100.")


def planted_gain(run: StepRun) -> None:
    """As above, but the others do 3% more work than one."""
    winners = _gate_repeatedly(run, planted=True)
    count = sum(winner is not None and winner["PERCENT"] == 100 for winner in winners)
    run.record(f"{count} of {len(winners)} gates found it", gates=len(winners), wins=count)
    run.require(count >= 0.8 * len(winners), "A gain of 3% is often missed here.")


def _gate_repeatedly(run: StepRun, planted: bool) -> list[Config | None]:
    """The winner of each gate, or None for a tie. The binaries take turns as the baseline."""
    winners: list[Config | None] = []
    speedups, longest_s = [], 0.0
    with _open(run) as workspace:
        ladder = _ladder(workspace)
        while len(winners) < GATES and run.left_s > 1.5 * longest_s + 1:
            baseline, *rest = [PLAIN | {"SALT": 1 + (len(winners) + at) % 8} for at in range(8)]
            if planted:
                rest[0] |= {"PERCENT": 100}
            ladder.prepare([baseline, *rest], never)
            started = time.monotonic()
            if isinstance(winner := ladder.gate(GateInput(baseline, rest), GATE_S, never), Trial):
                raise DeviceError(f"a config failed at the gate: {winner.rejection}")
            longest_s = time.monotonic() - started
            winners.append(winner.config if winner.verdict is Verdict.FASTER else None)
            speedups.append(winner.speedup)
            run.record(speedups=speedups)
    run.require(len(winners) >= FEWEST_GATES, "There was time for too few gates.")
    return winners

"""Picks a device: the one that `--device` or a box's name names, or else the best."""

import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tuner.backends import COMMAND, GPU_BACKENDS, PORTABLE
from tuner.backends.base import CPU, Device
from tuner.backends.cpu import cpu_device
from tuner.backends.survey import VARIABLE, Found, enabled_backends, may_have_a_gpu, survey
from tuner.core.errors import InputError, suggestion

GPU, ANY = "gpu", "any"
SELECTOR = re.compile(rf"({'|'.join([CPU, *GPU_BACKENDS])})(?::([0-9]{{1,9}}))?", re.I)

log = logging.getLogger(__name__)

Routes = Sequence[Device]
"""One physical device by each backend that a box may use on it, the preferred first."""


@dataclass(frozen=True)
class Needs:
    """The backends that a task has kernels for, and the kind of device that its commands use."""

    backends: Collection[str]
    commands_on: str = CPU

    def route(self, routes: Routes) -> Device | None:
        return next(filter(self._is_met_by, routes), None)

    def unmet(self, routes: Routes) -> str:
        """Why there is no route."""
        if COMMAND in self.backends and any(each.backend == COMMAND for each in routes):
            return f"its commands are for a {self.commands_on.upper()}"
        theirs = ", ".join(self.backends)
        return f"it has kernels for {theirs}, and this box runs {_listed(routes)}"

    def _is_met_by(self, device: Device) -> bool:
        suits = self.commands_on in (ANY, CPU if device.on_host else GPU)
        return device.backend in self.backends and (suits or device.backend != COMMAND)


def find_device(selector: str | None = None, option: str = "--device") -> Device:
    """By default the CPU. `option` names the selector in errors."""
    selector = selector or CPU
    if not (found := SELECTOR.fullmatch(selector)):
        forms = [CPU, f"{CPU}:K", *(f"{name}:K" for name in GPU_BACKENDS)]
        raise InputError(
            f"{option}: {selector!r} is not a device. {suggestion(selector, forms)} "
            "`fleet devices` lists them."
        )
    backend, index = found[1].lower(), found[2] and int(found[2])
    if backend == CPU:
        return cpu_device(None if index is None else int(index), option)
    (surveyed,) = survey([backend])
    if not surveyed.devices:
        raise InputError(f"{option} {selector}: {_trouble(surveyed)}")
    if int(index or 0) >= len(surveyed.devices):
        listed = ", ".join(f"{each.selector} ({each.name})" for each in surveyed.devices)
        raise InputError(f"{option} {selector}: there is no such device. Choose from: {listed}.")
    return surveyed.devices[int(index or 0)]


def routes_of(*devices: Device) -> Routes:
    return [*devices, replace(devices[0], backend=COMMAND)]


def ranked(found: Sequence[Found]) -> list[Routes]:
    """The GPUs, best first, then the CPU, and last those that are made of software."""
    gpus: dict[tuple[str, ...], dict[str, Device]] = {}
    devices = [device for each in found for device in each.devices]
    for device in devices:
        if not device.on_host:
            # A backend that cannot tell two cards apart is a way to neither.
            key = tuple(device.ids) if len(device.ids) == 1 else (device.selector,)
            gpus.setdefault(key, {}).setdefault(device.backend, device)
    firsts = sorted(
        (list(ways.values()) for ways in gpus.values()),
        key=lambda ways: (any(way.integrated for way in ways), ways[0].backend in PORTABLE),
    )
    others = [[cpu_device()], *([device] for device in devices if device.on_host)]
    return [routes_of(*ways) for ways in firsts + others]


def routes_for_box(box: str, selector: str | None) -> Routes:
    if selector is None and SELECTOR.fullmatch(box):
        try:
            return routes_of(find_device(box))
        except InputError:
            pass  # Then it is only a name.
    if selector is not None:
        return routes_of(find_device(selector))
    candidates = ranked(found := survey(_worth_asking(GPU_BACKENDS)))
    _warn_of_failures(found)
    return next((routes for routes in candidates if is_named(routes[0], box)), candidates[0])


def device_for_task(
    needs: Needs, selector: str | None, place: str, option: str = "--device"
) -> Device:
    if selector is not None:
        routes = routes_of(find_device(selector, option))
        if device := needs.route(routes):
            return device
        if COMMAND in needs.backends:
            raise InputError(
                f"{place}: {needs.unmet(routes)}, and {selector} is not one. Set device = "
                f'"any" in [kernel.command], or name another {option}.'
            )
        raise InputError(
            f"{place}: there is no [kernel.{routes[0].backend}], which {selector} needs. Add one."
        )
    on_gpu = COMMAND in needs.backends and needs.commands_on == GPU
    wanted = [name for name in GPU_BACKENDS if on_gpu or name in needs.backends]
    has_cpu = needs.route(routes_of(cpu_device())) is not None
    found = survey(_worth_asking(wanted) if has_cpu else _enabled(wanted))
    if device := next(filter(None, map(needs.route, ranked(found))), None):
        _warn_of_failures(found)
        return device
    reasons = " ".join(_trouble(each) for each in found if each.problem)
    building = ", and `fleet check --target` builds it here" * bool(
        {"cuda", "hip"} & set(needs.backends)
    )
    raise InputError(
        f"{place}: no device here can run it. {reasons or 'See `fleet devices`.'} "
        f"`fleet submit` leaves it to other boxes{building}."
    )


def is_named(device: Device, box: str) -> bool:
    """Whether the box's name has in it the model, or a run of its words that has a number."""
    words, mine = _words(device.name), _words(box)
    names = {"".join(run) for run in _runs(words) if re.search(r"[a-z]\d|\d{3}", "".join(run))}
    names |= {"".join(words), "".join(_words(device.arch.partition(":")[0])), device.vendor}
    return any("".join(run) in names for run in _runs(mine))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _runs(words: list[str]) -> list[list[str]]:
    return [words[start:end] for end in range(len(words) + 1) for start in range(end)]


def _enabled(backends: Collection[str]) -> list[str]:
    return [name for name in enabled_backends() if name in backends]


def _worth_asking(backends: Collection[str]) -> list[str]:
    """Where software would lose to the CPU anyway, a second is not spent on finding it."""
    return _enabled(backends) if may_have_a_gpu() or os.environ.get(VARIABLE) else []


def _warn_of_failures(found: Sequence[Found]) -> None:
    """Or a GPU with a broken driver would be passed over for the CPU in silence."""
    for each in found:
        if each.failed:
            log.warning("%s", _trouble(each))


def _trouble(found: Found) -> str:
    return f"The {found.backend} backend cannot start: {found.problem}. {found.remedy}"


def _listed(routes: Routes) -> str:
    return ", ".join(each.backend for each in routes if each.backend != COMMAND)

"""Picks a device: the one that `--device`, `--target` or the box's name gives, or the best."""

import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device
from tuner.backends.gpu.identity import AMD, NVIDIA
from tuner.backends.survey import (
    VARIABLE,
    SurveyResult,
    enabled_backends,
    lacking_module,
    may_have_a_gpu,
    survey,
)
from tuner.core.backends import ANY, CPU, GPU, PORTABLE, Needs, backends, gpu_backends
from tuner.core.errors import InputError, suggestion

log = logging.getLogger(__name__)

Routes = Sequence[Device]
"""One physical device by each backend that a box may use on it, the preferred first."""
_TARGETS = {
    r"sm_[0-9]{2,3}[af]?": ("cuda", NVIDIA),
    r"gfx[0-9]{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*": ("hip", AMD),
}


def route_for(needs: Needs, routes: Routes) -> Device | None:
    """The first of the routes that can run a task with these needs."""

    def suits(device: Device) -> bool:
        kind_fits = needs.device_kind in (ANY, CPU if device.on_host else GPU)
        return device.backend in needs.backends and (kind_fits or not _is_borrowed(device))

    return next(filter(suits, routes), None)


def why_no_route(needs: Needs, routes: Routes) -> str:
    if any(each.backend in needs.backends for each in routes):
        return f"its commands are for a {needs.device_kind.upper()}"
    own = ", ".join(each.backend for each in own_routes(routes))
    return f"it has kernels for {', '.join(needs.backends)}, and this box runs {own}"


def own_routes(routes: Routes) -> list[Device]:
    """Without the backends that only use another's device."""
    return [each for each in routes if not _is_borrowed(each)]


def _is_borrowed(device: Device) -> bool:
    return device.backend in backends() and backends()[device.backend].on_any_device


def parse_selector(text: str) -> tuple[str, int | None] | None:
    """The backend, or "cpu", and the index; or None if the text is no selector."""
    found = re.fullmatch(r"([\w-]+)(?::([0-9]{1,9}))?", text.lower())
    if found and found[1] in (CPU, *gpu_backends()):
        return found[1], None if found[2] is None else int(found[2])
    return None


def find_device(selector: str | None = None, option: str = "--device") -> Device:
    """By default the CPU. `option` names the selector in errors."""
    selector = selector or CPU
    if not (found := parse_selector(selector)):
        forms = [CPU, f"{CPU}:K", *(f"{name}:K" for name in gpu_backends())]
        raise InputError(
            f"{option}: {selector!r} is not a device. {suggestion(selector, forms)} "
            "`fleet devices` lists them."
        )
    backend, index = found
    if backend == CPU:
        return cpu_device(index, option)
    (surveyed,) = survey([backend])
    if not surveyed.devices:
        raise InputError(f"{option} {selector}: {_trouble(surveyed)}")
    if (index or 0) >= len(surveyed.devices):
        listed = ", ".join(f"{each.selector} ({each.name})" for each in surveyed.devices)
        raise InputError(f"{option} {selector}: there is no such device. Choose from: {listed}.")
    return surveyed.devices[index or 0]


def routes_of(*devices: Device) -> Routes:
    """Adds the backends that have no devices of their own and can use this one."""
    first, is_cpu = devices[0], devices[0].selector.startswith(CPU)
    more = [
        name
        for name, backend in backends().items()
        if name != first.backend and not backend.survey and (is_cpu or backend.on_any_device)
    ]
    return [*devices, *(replace(first, backend=name) for name in more)]


def ranked(found: Sequence[SurveyResult]) -> list[Routes]:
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
    if selector is None and parse_selector(box):
        try:
            return routes_of(find_device(box))
        except InputError:
            pass  # Then it is only a name.
    if selector is not None:
        return routes_of(find_device(selector))
    candidates = ranked(found := survey(_worth_asking(gpu_backends())))
    _warn_of_failures(found)
    return next((routes for routes in candidates if is_named(routes[0], box)), candidates[0])


def device_for_task(
    needs: Needs, selector: str | None, place: str, option: str = "--device"
) -> Device:
    if selector is not None:
        routes = routes_of(find_device(selector, option))
        if device := route_for(needs, routes):
            return device
        if named := [each.backend for each in routes if each.backend in needs.backends]:
            raise InputError(
                f"{place}: {why_no_route(needs, routes)}, and {selector} is not one. Set device = "
                f'"any" in [kernel.{named[0]}], or name another {option}.'
            )
        raise InputError(
            f"{place}: there is no [kernel.{routes[0].backend}], which {selector} needs. Add one."
        )
    on_gpu = needs.device_kind == GPU
    wanted = [name for name in gpu_backends() if on_gpu or name in needs.backends]
    has_cpu = route_for(needs, routes_of(cpu_device())) is not None
    found = survey(_worth_asking(wanted) if has_cpu else _enabled(wanted))
    if device := next(filter(None, (route_for(needs, each) for each in ranked(found))), None):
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


def _enabled(names: Collection[str]) -> list[str]:
    return [name for name in enabled_backends() if name in names]


def _worth_asking(names: Collection[str]) -> list[str]:
    """Where software would lose to the CPU anyway, a second is not spent on finding it."""
    return _enabled(names) if may_have_a_gpu() or os.environ.get(VARIABLE) else []


def _warn_of_failures(found: Sequence[SurveyResult]) -> None:
    """Or a GPU with a broken driver would be passed over for the CPU in silence."""
    for each in found:
        if each.failed:
            log.warning("%s", _trouble(each))


def _trouble(found: SurveyResult) -> str:
    return f"The {found.backend} backend cannot start: {found.problem}. {found.remedy}"


def target_device(arch: str) -> Device:
    for pattern, (backend, vendor) in _TARGETS.items():
        if re.fullmatch(pattern, name := arch.lower()):
            if lacking := lacking_module(backend):
                raise InputError(f"--target {arch}: {lacking.problem}. {lacking.remedy}")
            return replace(
                cpu_device(),
                selector=name,
                name=name,
                backend=backend,
                vendor=vendor,
                arch=name,
                ids=[],
            )
    raise InputError(
        f"--target: {arch!r} is not an architecture. Name one of NVIDIA's or AMD's, such as "
        "sm_90, sm_121 or gfx1151."
    )

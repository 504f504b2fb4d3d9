"""Finds this machine's devices, and picks one by `--device`, the box's name or the task."""

import importlib.util
import logging
import os
import pkgutil
import re
import sys
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.backends.base import Device, NoDevice
from tuner.backends.cpu import cpu_device, usable_cores
from tuner.backends.gpu.identity import AMD, NVIDIA, DeviceInfo, device_of
from tuner.backends.python.packages import TORCH_BACKENDS
from tuner.core.backends import (
    ANY,
    BUILT_IN,
    CPU,
    GPU,
    PORTABLE,
    PYTHON,
    Needs,
    backends,
    gpu_backends,
)
from tuner.core.errors import DeviceError, InputError, suggestion
from tuner.isolate.child import Child, ChildDied, ChildTimeout, never

LIMIT_S = 60
VARIABLE = "FLEET_BACKENDS"
_GPU_NODES = "nvidia[0-9]*", "dri/renderD*", "kfd", "dxg", "mali*", "nvgpu*"
log = logging.getLogger(__name__)

Routes = Sequence[Device]
"""One physical device, once for each backend that can use it, in order of preference."""
_TARGETS = {
    r"sm_[0-9]{2,3}[af]?": ("cuda", NVIDIA),
    r"gfx[0-9]{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*": ("hip", AMD),
}


@dataclass(frozen=True)
class SurveyResult:
    """A backend's devices, or the reason why it has none and the remedy.

    `failed` means that its driver is here and does not work, so a GPU may have been missed.
    """

    backend: str
    devices: list[Device] = field(default_factory=list)
    problem: str = ""
    remedy: str = ""
    failed: bool = False


def enabled_backends() -> list[str]:
    """The backends in order of preference. On a Mac, OpenCL is deprecated and Metal is not."""
    named = os.environ.get(VARIABLE, "").replace(",", " ").split()
    for name in named:
        if name not in backends():
            remedy = suggestion(name, backends())
            raise InputError(f"{VARIABLE}: unknown backend {name!r}. {remedy}")
    return named or sorted(backends(), key=lambda name: sys.platform == "darwin" and name != "wgpu")


def may_have_a_gpu() -> bool:
    return sys.platform != "linux" or any(any(Path("/dev").glob(node)) for node in _GPU_NODES)


def survey(names: Sequence[str]) -> list[SurveyResult]:
    """Asks each backend for its devices, in a child process: a driver may crash or hang."""
    with ThreadPoolExecutor(max(1, len(names))) as pool:
        return list(pool.map(_survey_one, names))


def lacking_module(name: str) -> SurveyResult | None:
    module = backends()[name].module
    with suppress(ImportError):
        if not module or importlib.util.find_spec(module):
            return None
    extra = f'In a clone of Fleet, run: pip install ".[{name}]"'
    remedy = extra if name in BUILT_IN else "Install it."
    return SurveyResult(name, problem=f"the Python module {module} is not installed", remedy=remedy)


def _survey_one(name: str) -> SurveyResult:
    if lacking := lacking_module(name):
        return lacking
    backend = backends()[name]
    with (
        tempfile.TemporaryDirectory(prefix="fleet-") as scratch,
        closing(Child(__name__, usable_cores(), Path(scratch))) as child,
    ):
        try:
            seen, absence = child.call("list_devices", never, LIMIT_S, function=backend.survey)
            if devices := [device_of(name, at, DeviceInfo(**each)) for at, each in enumerate(seen)]:
                return SurveyResult(name, devices)
            return SurveyResult(name, problem=absence, remedy=f"Install {backend.driver}.")
        except DeviceError as error:
            problem = str(error).rstrip(".")
        except ChildDied as death:
            last = death.last_line[:300]
            problem = f"it ended with {death.how}" + (f": {last}" if last else "")
        except ChildTimeout:
            problem = f"its driver timed out after {LIMIT_S} s"
    return SurveyResult(name, [], problem, f"Repair or reinstall {backend.driver}.", failed=True)


def list_devices(function: str) -> tuple[list[DeviceInfo], str]:
    """Runs in the child. Returns the devices, and the reason to give if there are none."""
    try:
        return list(pkgutil.resolve_name(function)()), "it finds no device"
    except NoDevice as absence:
        return [], str(absence).rstrip(".")


def route_for(needs: Needs, routes: Routes) -> Device | None:
    """The first of the routes that can run a task with these needs."""

    def suits(device: Device) -> bool:
        kind_fits = needs.device_kind in (ANY, CPU if device.on_host else GPU)
        fits = device.backend in needs.backends and (kind_fits or not _uses_any_device(device))
        return fits and not _obstacle(needs, device)

    return next(filter(suits, routes), None)


def _obstacle(needs: Needs, device: Device) -> str:
    backend = backends().get(device.backend) if device.backend in needs.backends else None
    path = backend.obstacle if backend else ""
    return str(pkgutil.resolve_name(path)(needs, device)) if path else ""


def _first_obstacle(needs: Needs, routes: Routes) -> str:
    return next(filter(None, (_obstacle(needs, each) for each in routes)), "")


def why_no_route(needs: Needs, routes: Routes) -> str:
    if why := _first_obstacle(needs, routes):
        return why
    if any(each.backend in needs.backends for each in routes):
        what = "Python kernel is" if PYTHON in needs.backends else "commands are"
        return f"its {what} for a {needs.device_kind.upper()}"
    own = ", ".join(each.backend for each in own_routes(routes))
    return f"it has kernels for {', '.join(needs.backends)}, and this box runs {own}"


def own_routes(routes: Routes) -> list[Device]:
    """The routes, without backends that have no devices of their own."""
    return [each for each in routes if not _uses_any_device(each)]


def _uses_any_device(device: Device) -> bool:
    return device.backend in backends() and backends()[device.backend].on_any_device


def parse_selector(text: str) -> tuple[str, int | None] | None:
    """The backend (or "cpu") and the index. None if the text is not a selector."""
    found = re.fullmatch(r"([\w-]+)(?::([0-9]{1,9}))?", text.lower())
    if found and found[1] in (CPU, *gpu_backends()):
        return found[1], None if found[2] is None else int(found[2])
    return None


def find_device(selector: str | None = None, option: str = "--device") -> Device:
    """The selected device, by default the CPU. `option` names the selector in errors."""
    selector = selector or CPU
    if not (found := parse_selector(selector)):
        forms = [CPU, *(f"{name}:0" for name in (CPU, *gpu_backends()))]
        raise InputError(
            f"{option}: {selector!r} is not a device. {suggestion(selector, forms)} "
            "`fleet devices` lists them."
        )
    backend, index = found
    if backend == CPU:
        return cpu_device(index, option)
    (surveyed,) = survey([backend])
    if not surveyed.devices:
        raise InputError(f"{option} {selector}: {_explain(surveyed)}")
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
    """The GPUs, best first, then the CPU, then software GPUs."""
    gpus: dict[tuple[str, ...], dict[str, Device]] = {}
    devices = [device for each in found for device in each.devices]
    for device in devices:
        if not device.on_host:
            # A backend that cannot tell two cards apart is grouped with neither.
            key = tuple(device.ids) if len(device.ids) == 1 else (device.selector,)
            gpus.setdefault(key, {}).setdefault(device.backend, device)
    firsts = sorted(
        (list(routes.values()) for routes in gpus.values()),
        key=lambda routes: (any(each.integrated for each in routes), routes[0].backend in PORTABLE),
    )
    others = [[cpu_device()], *([device] for device in devices if device.on_host)]
    return [routes_of(*routes) for routes in firsts + others]


def routes_for_box(box: str, selector: str | None) -> Routes:
    if selector is None and parse_selector(box):
        try:
            return routes_of(find_device(box))
        except InputError:
            pass  # Then it is only a name.
    if selector is not None:
        return routes_of(find_device(selector))
    candidates = ranked(found := survey(_to_survey(gpu_backends())))
    _warn_of_failures(found)
    return next((routes for routes in candidates if is_named(routes[0], box)), candidates[0])


def device_for_task(
    needs: Needs, selector: str | None, place: str, option: str = "--device"
) -> Device:
    if selector is not None:
        routes = routes_of(find_device(selector, option))
        if device := route_for(needs, routes):
            return device
        if why := _first_obstacle(needs, routes):
            raise InputError(f"{place}: {selector} cannot run it: {why}.")
        if named := [each.backend for each in routes if each.backend in needs.backends]:
            raise InputError(
                f"{place}: {why_no_route(needs, routes)}, and {selector} is not one. Set device = "
                f'"any" in [kernel.{named[0]}], or name another {option}.'
            )
        raise InputError(
            f"{place}: there is no [kernel.{routes[0].backend}], which {selector} needs. Add one."
        )
    on_gpu = needs.device_kind == GPU
    in_python = PYTHON in needs.backends and needs.device_kind != CPU
    usable = [*needs.backends, *(TORCH_BACKENDS if in_python else ())]
    wanted = [name for name in gpu_backends() if (on_gpu and not in_python) or name in usable]
    has_cpu = route_for(needs, routes_of(cpu_device())) is not None
    found = survey(_to_survey(wanted) if has_cpu else _enabled(wanted))
    if device := next(filter(None, (route_for(needs, each) for each in ranked(found))), None):
        _warn_of_failures(found)
        return device
    reasons = " ".join(_explain(each) for each in found if each.problem)
    if why := _first_obstacle(needs, [device for each in ranked(found) for device in each]):
        reasons = f"{why[0].upper()}{why[1:]}. {reasons if may_have_a_gpu() else ''}".strip()
    can_build = {"cuda", "hip"} & set(needs.backends) or "triton" in needs.packages
    building = ", and `fleet check --target` builds it here" if can_build else ""
    raise InputError(
        f"{place}: no device here can run it. {reasons or 'See `fleet devices`.'} "
        f"`fleet submit` leaves it to other boxes{building}."
    )


def is_named(device: Device, box: str) -> bool:
    """Whether the box's name contains the model, or consecutive words of it with a number."""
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


def _to_survey(names: Collection[str]) -> list[str]:
    """Skips the one-second survey if it could only find software GPUs, which rank last."""
    return _enabled(names) if may_have_a_gpu() or os.environ.get(VARIABLE) else []


def _warn_of_failures(found: Sequence[SurveyResult]) -> None:
    """Warns of broken drivers, so that the CPU is not chosen over a GPU silently."""
    for each in found:
        if each.failed:
            log.warning("%s", _explain(each))


def _explain(found: SurveyResult) -> str:
    return f"The {found.backend} backend cannot start: {found.problem}. {found.remedy}"


def target_device(arch: str, needs: Needs | None = None) -> Device:
    """A GPU that is not here, but can be built for. It takes a task's Python kernel if need be."""
    for pattern, (backend, vendor) in _TARGETS.items():
        if re.fullmatch(pattern, name := arch.lower()):
            if needs and backend not in needs.backends and PYTHON in needs.backends:
                if "triton" not in needs.packages:
                    raise InputError("--target: of Python kernels, only Triton's are built ahead.")
                backend = PYTHON
            if lacking := lacking_module(backend):
                raise InputError(f"--target {arch}: {lacking.problem}. {lacking.remedy}")
            host = replace(cpu_device(), selector=name, name=name, ids=[])
            return replace(host, backend=backend, vendor=vendor, arch=name)
    raise InputError(
        f"--target: {arch!r} is not an architecture. Name one of NVIDIA's or AMD's, such as "
        "sm_90, sm_121 or gfx1151."
    )

"""Devices that are not here, and that can still be built for."""

import re
from dataclasses import replace

from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device
from tuner.backends.gpu.identity import AMD, NVIDIA
from tuner.backends.survey import lacking_module
from tuner.core.errors import InputError

_TARGETS = {
    r"sm_[0-9]{2,3}[af]?": ("cuda", NVIDIA),
    r"gfx[0-9]{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*": ("hip", AMD),
}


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

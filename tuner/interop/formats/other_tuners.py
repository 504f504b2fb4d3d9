"""Turns KTT's and CLBlast's results into T4 results.

KTT's time is `TotalDuration` in its `TimeUnit`. Its CompilationFailed is a build error,
DeviceLimitsExceeded a static reject, ValidationFailed a wrong result, and any other failure a
crash.
"""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from tuner.core.config import Shape, canonical
from tuner.interop.formats.document import FormatError, choice, located, member, refuse_typos

_KTT_STATUSES = {
    "Ok": "correct",
    "CompilationFailed": "compile",
    "ComputationFailed": "runtime",
    "ValidationFailed": "correctness",
    "DeviceLimitsExceeded": "constraints",
}
_KTT_FIGURES = "TotalDuration", "CompilationOverhead", "ValidationOverhead"


def t4_of_ktt(document: Mapping[str, Any], kernel: str | None) -> dict[str, Any]:
    refuse_typos(document, ["Metadata", "Results"])
    metadata = member(document, "Metadata", dict, {})
    refuse_typos(metadata, ["Device", "TimeUnit"])
    kernels: dict[str, list[Any]] = {}
    for index, result in enumerate(member(document, "Results", list)):
        with located(f"Results[{index}]"):
            refuse_typos(result, ["KernelName", "Status", "Configuration", *_KTT_FIGURES])
            # KTT also lists plain runs, which have no configuration.
            if config := dict(map(_ktt_pair, member(result, "Configuration", list))):
                invalidity = _KTT_STATUSES[choice(result, "Status", list(_KTT_STATUSES), "Ok")]
                time = member(result, "TotalDuration", object) if invalidity == "correct" else 0
                build, check = map(result.get, _KTT_FIGURES[1:])
                kernels.setdefault(member(result, "KernelName", str, ""), []).append(
                    _result(config, time)
                    | {"invalidity": invalidity}
                    | {"times": {"compilation": build, "validation": check}}
                )
    return _t4(kernels, kernel, metadata.get("Device"), metadata.get("TimeUnit"))


def _ktt_pair(pair: Any) -> tuple[str, Any]:
    refuse_typos(pair, ["Name", "Value"])
    return member(pair, "Name", str), member(pair, "Value", object)


def ktt_of_xml(text: str) -> dict[str, Any]:
    """KTT's XML as its JSON. The attributes have the names of the JSON's members."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise FormatError(f"is not whole XML ({error}). Have KTT save it again.") from None
    results = [
        {key: canonical(v) if key in _KTT_FIGURES else v for key, v in result.items()}
        | {"Configuration": list(map(_xml_pair, result.iterfind("Configuration/Pair")))}
        for result in root.iterfind("Results/KernelResult")
    ]
    metadata = {key: v for each in root.iterfind("Metadata") for key, v in each.items()}
    return {"Metadata": metadata, "Results": results}


def _xml_pair(pair: ElementTree.Element) -> dict[str, Any]:
    is_bool = pair.get("ValueType") == "Bool"
    return pair.attrib | ({"Value": pair.get("Value") in ("true", "1")} if is_bool else {})


def t4_of_clblast(document: Mapping[str, Any], kernel: str | None) -> dict[str, Any]:
    """CLBlast lists only the configs that worked, with times in ms."""
    refuse_typos(document, ["device", "results"])
    kernels: dict[str, list[Any]] = {}
    for index, result in enumerate(member(document, "results", list)):
        with located(f"results[{index}]"):
            refuse_typos(result, ["kernel", "time", "parameters"])
            name = member(result, "kernel", str, "")
            found = _result(member(result, "parameters", dict), member(result, "time", object))
        if name.endswith("_kernel_selection"):
            raise FormatError(
                "is from a routine tuner of CLBlast, whose 'time' is a score and not a time. "
                "Name a kernel tuner's file."
            )
        kernels.setdefault(name, []).append(found)
    return _t4(kernels, kernel, document.get("device"), "ms")


def shape_of_clblast(document: Mapping[str, Any]) -> Shape:
    """`arg_m` is M, and so on. Alpha and beta are factors, not sizes."""
    sizes = {
        key[4:].upper(): canonical(value)
        for key, value in document.items()
        if key.startswith("arg_") and key[4:] not in ("alpha", "beta")
    }
    return {
        k: v for k, v in sizes.items() if k.isidentifier() and type(v) is int and 0 <= v < 2**63
    }


def _result(config: dict[str, Any], time: Any) -> dict[str, Any]:
    return {"configuration": config, "measurements": [{"name": "time", "value": time}]}


def _t4(
    kernels: Mapping[str, list[Any]], wanted: str | None, device: Any, unit: Any
) -> dict[str, Any]:
    """The results of the only kernel, or of the wanted one among several."""
    if len(kernels) > 1 and wanted not in kernels:
        raise FormatError(
            f"has the kernels {', '.join(map(repr, kernels))}. Import each with --task NAME."
        )
    name = wanted if wanted in kernels else next(iter(kernels), "")
    metadata = {"device": device, "timeunit": unit}
    return {"kernel_name": name, "metadata": metadata, "results": kernels.get(name or "", [])}

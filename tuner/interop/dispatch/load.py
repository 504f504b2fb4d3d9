"""Reads the JSON that `fleet dispatch` wrote. It needs only the standard library."""

from collections.abc import Mapping
from operator import index
from typing import Any

from tuner.core.config import Value
from tuner.core.errors import InputError, suggestion
from tuner.interop.dispatch.rule import Chooser, LaunchRule, Node, Rule, Sizes, Variant

_PORTABLE = "opencl", "wgpu"


class Dispatched:
    """One task's rule on one device. A malformed entry raises a built-in error."""

    def __init__(self, entry: Mapping[str, Any], place: str) -> None:
        self.task, self.device, self.backend = entry["task"], entry["device"], entry["backend"]
        self.oracle, self.toolchain = entry["oracle"], entry["toolchain"]
        self.code, self.terms = entry["code"], entry["terms"]
        self._rule = rule = _rule_of(entry["rule"])
        self._variables = set(rule.variables)
        self.chooser = Chooser(rule, place)

    def sizes(self, shape: Mapping[str, Value]) -> Sizes | None:
        """The shape with every variable. None if no shape has such values."""
        rule = self._rule
        given: dict[str, Any] = {**rule.defaults, **shape}
        for name, value in rule.fixed.items():
            if given.pop(name, value) != value:
                return None
        if given.keys() != self._variables:
            for name in sorted(given.keys() - self._variables):
                remedy = suggestion(name, rule.variables)
                raise InputError(f"{self.task} has no shape variable {name!r}. {remedy}")
            missing = ", ".join(sorted(self._variables - given.keys()))
            raise InputError(f"the shape of {self.task} lacks {missing}. Give every size.")
        for name, values in rule.values.items():
            given[name] = values.index(given[name]) if given[name] in values else -1
        try:
            sizes = {name: index(size) for name, size in given.items()}
        except TypeError:
            raise InputError(
                f"the sizes of {self.task} should be whole numbers: {shape}."
            ) from None
        return sizes if min(sizes.values()) >= 0 else None


class Dispatches:
    """One task's rules. If a device has several backends, its native one comes first."""

    def __init__(self, entries: list[dict[str, Any]], place: str) -> None:
        self._found: dict[tuple[str, str | None], Dispatched] = {}
        for entry in sorted(entries, key=lambda entry: entry["backend"] in _PORTABLE):
            each = self._found[entry["device"], entry["backend"]] = Dispatched(entry, place)
            self._found.setdefault((each.device, None), each)

    def on(self, device: str, backend: str | None) -> Dispatched | None:
        return self._found.get((device, backend))


def _rule_of(plain: Mapping[str, Any]) -> Rule:
    variants = [
        _known(Variant, each | {"launches": [_known(LaunchRule, one) for one in each["launches"]]})
        for each in plain["variants"]
    ]
    nodes = [_known(Node, each) for each in plain["nodes"]]
    defaults, values = dict(plain["defaults"]), {k: list(v) for k, v in plain["values"].items()}
    fixed = dict(plain.get("fixed", {}))
    return Rule(plain["variables"], variants, nodes, plain["shapes"], defaults, values, fixed)


def _known(kind: Any, members: Mapping[str, Any]) -> Any:
    """Ignores the members that a later release has added."""
    return kind(**{k: value for k, value in members.items() if k in kind.__dataclass_fields__})

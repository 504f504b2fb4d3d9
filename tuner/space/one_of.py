"""A list of configs as a rule, so that it combines with other knobs, rules and bans."""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.space.bounds import Spans
from tuner.space.expression import Scope


class OneOf:
    """Holds where the knobs that the configs name have the values of one of them."""

    def __init__(self, configs: Sequence[Config], text: str, place: str) -> None:
        self.text = text
        self.reason = f"breaks {text}"
        self.place = place
        self._order = list(configs[0])
        self.names = set(self._order)
        self._rows = [[config[name] for name in self._order] for config in configs]
        self._listed = {self._typed(config) for config in configs}

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        return self.names <= scope.keys() and self._typed(scope) in self._listed

    def truth(self, spans: Spans) -> bool | None:
        rows = self._rows
        for at, name in enumerate(self._order):
            if (span := spans.get(name)) and span[0] == span[1]:
                rows = [row for row in rows if row[at] == span[0]]
        return None if rows else False

    def _typed(self, scope: Scope) -> tuple[object, ...]:
        """1, 1.0 and true are different values."""
        return tuple([(type(scope[name]), scope[name]) for name in self._order])

"""Sums of products of names, which is what an index is.

A name that starts with `@` varies within a call, such as a loop's counter or a thread's number. One
that starts with `&` is the address of an array. Any other is a size or a knob, as a task spells it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

Product = tuple[str, ...]


@dataclass(frozen=True)
class Sum:
    """`terms` are products of names, each with a coefficient that is not zero."""

    terms: tuple[tuple[Product, int], ...] = ()

    @classmethod
    def of(cls, value: int | str) -> "Sum":
        term: tuple[Product, int] = ((value,), 1) if isinstance(value, str) else ((), value)
        return cls((term,) if value else ())

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[Product, int]]) -> "Sum":
        total: dict[Product, int] = {}
        for product, coefficient in terms:
            key = tuple(sorted(product))
            total[key] = total.get(key, 0) + coefficient
        return cls(tuple(sorted(term for term in total.items() if term[1])))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum.from_terms(self.terms + other.terms)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other * Sum.of(-1)

    def __mul__(self, other: "Sum") -> "Sum":
        return Sum.from_terms((p + q, a * b) for p, a in self.terms for q, b in other.terms)

    def __str__(self) -> str:
        text = ""
        for product, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            numbers = [str(abs(factor))] if abs(factor) != 1 or not product else []
            text += f" {'-' if factor < 0 else '+'} {' * '.join([*numbers, *product])}"
        return text.removeprefix(" + ").strip() or "0"

    @property
    def length(self) -> int:
        """About the length of its text."""
        return sum(sum(map(len, names)) + factor.bit_length() for names, factor in self.terms)

    @property
    def operand(self) -> str:
        """Its text, in parentheses unless it is one name or number."""
        is_single = len(self.terms) == 1 and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1
        return str(self) if is_single or self.number is not None else f"({self})"

    @property
    def factors(self) -> set[str]:
        return {name for product, _ in self.terms for name in product}

    @property
    def names(self) -> set[str]:
        """The sizes and knobs in it, also those inside a quotient."""
        fixed = (name for name in self.factors if name[0] not in "@&")
        return {word for name in fixed for word in re.findall(r"[^\W\d][\w.]*", name)}

    @property
    def number(self) -> int | None:
        return None if self.factors else self.constant

    @property
    def constant(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def varying(self) -> "Sum":
        return self.where(lambda product: any(name[0] in "@&" for name in product))

    def where(self, test: Callable[[Product], bool]) -> "Sum":
        return Sum(tuple(term for term in self.terms if test(term[0])))

    def over(self, divisor: "Sum") -> "Sum":
        """The terms that a divisor of one term divides exactly, divided by it."""
        (names, by), *_ = divisor.terms
        return Sum.from_terms(
            (tuple((Counter(product) - Counter(names)).elements()), factor // by)
            for product, factor in self.terms
            if Counter(names) <= Counter(product) and not factor % by
        )

    def given(self, values: Mapping[str, "Sum"]) -> "Sum":
        """With some names replaced."""
        total = Sum()
        for product, factor in self.terms:
            term = Sum.of(factor)
            for name in product:
                term *= values.get(name, Sum.of(name))
            total += term
        return total


ONE = Sum.of(1)

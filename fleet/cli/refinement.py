"""`fleet check --tree`."""

from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import islice
from typing import Any

from fleet.cli.check import space_with
from fleet.cli.target import target_workspace
from fleet.results.tables import Cell, plain, table
from fleet.terminal.options import parse_config
from fleet.terminal.output import print_json, show
from tuner.backends.devices import device_for_task
from tuner.backends.targets import target_device
from tuner.core.config import label_of
from tuner.isolate.child import never
from tuner.measure.workspace import Workspace
from tuner.space.tree import Branch, BranchState, Tally, Tree
from tuner.task.limit_rules import limit_rules
from tuner.task.task import Task

MAX_CHILDREN = 64
_STYLES = {
    BranchState.OPEN: "",
    BranchState.REFUTED: "red",
    BranchState.EXCLUDED: "yellow",
    BranchState.UNCOUNTED: "dim",
}


def show_refinement(
    task: Task, fixed: str | None, selector: str | None, arch: str | None, depth: int, as_json: bool
) -> int:
    """`fixed` narrows it to the part in which some knobs have given values."""
    device = target_device(arch) if arch else device_for_task(task.needs, selector, task.place)
    backend, first = device.backend, task.spec.shapes[0]
    with closing(
        target_workspace(task, first, device, never)
        if arch
        else Workspace(task, first, device, None)
    ) as workspace:
        limits = limit_rules(task, backend, workspace.toolchain.limits)
    wanted = {} if fixed is None else parse_config(fixed)
    documents: list[dict[str, Any]] = []
    for shape in task.spec.shapes:
        space = space_with(task, backend, shape, wanted).restricted(limits)
        lattice = task.space(backend, shape, wide=True).narrowed(wanted).knobs
        tree = Tree(space.narrowed(wanted), lattice)
        about = {"task": task.name, "shape": shape, "device": device.name, "backend": backend}
        root = _document(tree, tree.root, depth)
        documents.append(about | {"order": tree.order} | root)
        if not as_json:
            title = (
                f"{task.name} {label_of(shape)} on {device.name}, deciding {', '.join(tree.order)}"
            )
            show(*[""] * (len(documents) > 1), plain(title, "dim"))
            show(table("Decision,>Open,>Refuted,>Excluded,~Why", _rows(root, "", "all")), "")
            show(table(">Configs,Are,~Because", map(_reason_row, root["reasons"])))
    if as_json:
        print_json(documents)
    return int(not all(each[BranchState.OPEN] or each[BranchState.UNCOUNTED] for each in documents))


def _document(tree: Tree, branch: Branch, depth: int) -> dict[str, Any]:
    tally: Tally = tree.tally(branch)
    counts = {
        state.value: sum(n for (its, _), n in tally.items() if its is state)
        for state in BranchState
    }
    below = islice(tree.children(branch), MAX_CHILDREN) if depth else ()
    return {
        "decision": branch.label,
        "state": branch.state,
        "reason": branch.reason,
        **counts,
        "reasons": [
            {"state": state, "reason": reason, "configs": count}
            for (state, reason), count in sorted(
                tally.items(), key=lambda item: (list(BranchState).index(item[0][0]), -item[1])
            )
            if count
        ],
        "children": [_document(tree, child, depth - 1) for child in below],
    }


def _rows(node: dict[str, Any], indent: str, head: str) -> Iterator[list[Cell]]:
    counts = [
        _count(node[state])
        for state in (BranchState.OPEN, BranchState.REFUTED, BranchState.EXCLUDED)
    ]
    counts[0] = f"{counts[0] or 0}+" if node[BranchState.UNCOUNTED] else counts[0]
    style = _STYLES[node["state"]]
    yield [
        plain(head, "dim") + plain(node["decision"], f"not dim {style}"),
        *counts,
        plain(node["reason"], style),
    ]
    for at, child in enumerate(node["children"]):
        stem, rest = ("└ ", "  ") if at == len(node["children"]) - 1 else ("├ ", "│ ")
        yield from _rows(child, indent + rest, indent + stem)


def _reason_row(reason: dict[str, Any]) -> list[Cell]:
    why = (
        "there are too many to count"
        if reason["state"] is BranchState.UNCOUNTED
        else reason["reason"]
    )
    return [_count(reason["configs"]), plain(reason["state"], _STYLES[reason["state"]]), why]


def _count(number: int) -> str:
    return f"{Decimal(number):.2e}" if number >= 10**12 else f"{number:,}" * bool(number)

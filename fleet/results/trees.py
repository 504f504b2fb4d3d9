"""Trees of a task's space: the decisions of `check --tree`, and the search tree of `mcts`."""

import logging
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from random import Random

from rich.table import Table

from fleet.control.reader import FieldReader, TrialView
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.results.trials import filter_trials
from tuner.core.activity import counting
from tuner.core.config import label_of
from tuner.core.trial import Status, Trial
from tuner.space.space import Space
from tuner.space.tree import Branch, BranchState, Tree
from tuner.strategies.base import result_of
from tuner.strategies.mcts import Mcts

MAX_CHILDREN = 64
MAX_BRANCHES = 30_000
_STYLES = {
    BranchState.OPEN: "",
    BranchState.REFUTED: "red",
    BranchState.EXCLUDED: "yellow",
    BranchState.UNCOUNTED: "dim",
}

log = logging.getLogger(__name__)


def graphviz(space: Space, trials: Iterable[Trial], title: str = "all configs") -> str:
    """The tree that `mcts` would hold after these trials, whichever strategy proposed them."""
    search = Mcts(space, Random(0), Mcts.Settings())
    for trial in trials:
        if trial.status is not Status.CONTENDED:
            search.tell(result_of(trial))
    return search.graphviz(title)


def search_graphs(reader: FieldReader, name: str, device: str | None) -> list[str]:
    """One Graphviz graph for each search of the task, without its imported trials."""
    views = filter_trials([view for view in reader.trials(name) if not view.imported], device)
    task = reader.task(reader.submissions(name)[name])
    graphs = []
    searches: dict[str, list[TrialView]] = {}
    for view in views:
        searches.setdefault(view.subject.key, []).append(view)
    for own in counting("Drawing searches", searches.values()):
        subject = own[-1].subject
        title = f"{subject.task} {label_of(subject.shape)}\n{subject.device}"
        trials = (view.record.trial for view in own)
        graphs.append(graphviz(task.space(subject.backend, subject.shape), trials, title))
    return graphs


def branch_document(tree: Tree, root: Branch, depth: int) -> Document:
    """The branch with `depth` levels below it, or as many whole levels as `MAX_BRANCHES` allows."""
    level = [(root, document := _counts(tree, root))]
    room = MAX_BRANCHES
    for shown in range(depth):
        below = ((c, parent) for b, parent in level for c in islice(tree.children(b), MAX_CHILDREN))
        if (room := room - len(children := list(islice(below, room + 1)))) < 0:
            log.warning(
                "The tree stops at %d levels, as the next has too many branches. To see "
                "more, fix some knobs with --config.",
                shown,
            )
            break
        level = [(child, _counts(tree, child)) for child, _ in children]
        for (_, parent), (_, own) in zip(children, level, strict=True):
            parent["children"].append(own)
    return document


def _counts(tree: Tree, branch: Branch) -> Document:
    tally = tree.tally(branch)
    counts = {
        state.value: sum(n for (its, _), n in tally.items() if its is state)
        for state in BranchState
    }
    ranked = sorted(tally.items(), key=lambda item: (list(BranchState).index(item[0][0]), -item[1]))
    return {
        "decision": branch.label,
        "state": branch.state,
        "reason": branch.reason,
        **counts,
        "reasons": [
            {"state": state, "reason": reason, "configs": count}
            for (state, reason), count in ranked
            if count
        ],
        "children": [],
    }


def branches_table(root: Document) -> Table:
    return table("Decision,>Open,>Refuted,>Excluded,~Why", _rows(root, "", "all"))


def reasons_table(root: Document) -> Table:
    rows: list[list[Cell]] = []
    for each in root["reasons"]:
        state = each["state"]
        why = "there are too many to count" if state is BranchState.UNCOUNTED else each["reason"]
        rows.append([_count(each["configs"]), plain(state, _STYLES[state]), why])
    return table(">Configs,Are,~Because", rows)


def _rows(node: Document, indent: str, head: str) -> Iterator[list[Cell]]:
    shown = BranchState.OPEN, BranchState.REFUTED, BranchState.EXCLUDED
    counts = [_count(node[state]) for state in shown]
    counts[0] = f"{counts[0] or 0}+" if node[BranchState.UNCOUNTED] else counts[0]
    style = _STYLES[node["state"]]
    decision = plain(head, "dim") + plain(node["decision"], f"not dim {style}")
    yield [decision, *counts, plain(node["reason"], style)]
    for at, child in enumerate(node["children"]):
        stem, rest = ("└ ", "  ") if at == len(node["children"]) - 1 else ("├ ", "│ ")
        yield from _rows(child, indent + rest, indent + stem)


def _count(number: int) -> str:
    if number >= 10**12:
        return f"{Decimal(number):.2e}"
    return f"{number:,}" if number else ""

"""The one table behind the keys, the foot, the help, the command palette and clicks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tui.board import PANES, Board, Sheet
from tui.deeds import Deeds
from tui.draw.lines import Line, Span, joined, line_of, width_of, wrapped
from tui.views.help import ABOUT

_SHOWN_AS = {
    "escape": "Esc",
    "enter": "Enter",
    "tab": "Tab",
    "shift+tab": "Shift-Tab",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "home": "Home",
    "end": "End",
}
_SEVERAL = " ".join(pane for panes in PANES.values() if len(panes) > 1 for pane in panes)
_SCOPED = "map choices trials"


@dataclass(frozen=True)
class Action:
    """It is there in `panes`, or else everywhere. With a `label` it is in the foot too."""

    keys: str
    help: str
    run: Callable[[Deeds], None]
    label: str = ""
    panes: str = ""
    writes: bool = False

    @property
    def shown_keys(self) -> list[str]:
        return [_SHOWN_AS.get(key, key.replace("ctrl+", "Ctrl-")) for key in self.keys.split()]


def _shell(name: str) -> Callable[[Deeds], None]:
    return lambda deeds: deeds.shell.perform(name)


def _show(view: str, deeds: Deeds) -> None:
    deeds.board.show(view)


def _help(deeds: Deeds) -> None:
    board, board.sheet = deeds.board, None
    actions, title = available(board), f"Help: {board.view.capitalize()}"
    board.open(Sheet(title, lambda width: _help_lines(board.view, actions, width)))


ACTIONS = [
    Action("enter", "Show all about the box", Deeds.look_closer, "details", "boxes"),
    Action("enter", "Show the task's map", Deeds.look_closer, "map", "tasks"),
    Action("enter", "List the trials of this cell", Deeds.trials_of_cell, "trials", "map"),
    Action("enter", "Show all that the agent weighed", Deeds.look_closer, "details", "choices"),
    Action("enter", "Show the whole event", Deeds.look_closer, "details", "events"),
    Action("enter", "Show all about the winner", Deeds.look_closer, "details", "winners"),
    Action("enter", "Show the trial's full diagnostic", Deeds.look_closer, "diagnostic", "trials"),
    Action("enter", "Show all about the advisor", Deeds.look_closer, "details", "advisors"),
    Action("enter", "Edit the ban, or bring it back", Deeds.edit_or_accept, "edit", "bans", True),
    Action("enter", "Accept the suggestion", Deeds.edit_or_accept, "accept", "suggested", True),
    Action("p", "Pause or resume the box", Deeds.pause, "pause/resume", "boxes", True),
    Action("p", "Pause or resume the task", Deeds.pause, "pause/resume", "tasks", True),
    Action("b", "Ban this cell or trial", Deeds.ban, "ban", "map trials", True),
    Action("b", "Write a new ban", Deeds.ban, "new", "bans suggested", True),
    Action("x", "Lift the ban", Deeds.lift_or_dismiss, "lift", "bans", True),
    Action("x", "Dismiss the suggestion", Deeds.lift_or_dismiss, "dismiss", "suggested", True),
    Action("u", "Undo your last change", _shell("undo"), "undo", "bans suggested", True),
    Action("e", "Open all bans in $EDITOR", _shell("editor"), "editor", "bans suggested", True),
    Action("x", "Take the next knob across", lambda d: d.next_knob(0, 1), "across", "map"),
    Action("y", "Take the next knob down", lambda d: d.next_knob(1, 1), "down", "map"),
    Action("X", "Take the previous knob across", lambda d: d.next_knob(0, -1), panes="map"),
    Action("Y", "Take the previous knob down", lambda d: d.next_knob(1, -1), panes="map"),
    Action("s", "Sort by the next column", Deeds.next_sort, "sort", "trials"),
    Action("S", "Reverse the order", Deeds.reverse_sort, panes="trials"),
    Action("d", "Show the next device, or all", lambda d: d.next_device(1), "device", _SCOPED),
    Action("D", "Show the previous device", lambda d: d.next_device(-1), panes=_SCOPED),
    Action("t", "Show the next task or shape", lambda d: d.next_scope(1), "task", _SCOPED),
    Action("T", "Show the previous task or shape", lambda d: d.next_scope(-1), panes=_SCOPED),
    Action(
        "c", "Copy the config as JSON", lambda d: d.copy(False), "copy config", "winners trials"
    ),
    Action("f", "Copy the compiler flags", lambda d: d.copy(True), "copy flags", "winners trials"),
    Action("tab", "Go to the next panel", lambda d: d.next_pane(1), "panel", _SEVERAL),
    Action("shift+tab", "Go to the previous panel", lambda d: d.next_pane(-1), panes=_SEVERAL),
    Action("h left", "Move left", lambda d: d.sideways(-1), panes="map"),
    Action("l right", "Move right", lambda d: d.sideways(1), panes="map"),
    Action("escape q", "Close this", Deeds.back, "close", "sheet"),
    Action("j down", "Move down", lambda d: d.move(1)),
    Action("k up", "Move up", lambda d: d.move(-1)),
    Action("pagedown ctrl+d", "Move a page down", lambda d: d.move(pages=1)),
    Action("pageup ctrl+u", "Move a page up", lambda d: d.move(pages=-1)),
    Action("g home", "Go to the top", Deeds.top),
    Action("G end", "Go to the bottom", Deeds.bottom),
    Action("/", "Filter", Deeds.ask_for_filter, "filter", f"{_SEVERAL} winners trials advisors"),
    Action("escape", "Clear the filter, or go back to Fleet", Deeds.back),
    Action("u", "Undo your last change", _shell("undo"), writes=True),
    Action("e", "Open all bans in $EDITOR", _shell("editor"), writes=True),
    *(
        Action(str(n), f"Show {view.capitalize()}", partial(_show, view))
        for n, view in enumerate(PANES, 1)
    ),
    Action("L", "Switch between light and dark", _shell("theme")),
    Action(": ctrl+p", "Open the command palette", _shell("palette"), "commands"),
    Action("?", "Help for this view", _help, "help"),
    Action("q ctrl+c", "Quit", _shell("quit"), "quit"),
]


def _here(board: Board) -> list[Action]:
    return [each for each in ACTIONS if not each.panes or board.pane in each.panes.split()]


def action_for(board: Board, key: str) -> Action | None:
    """The first in the table; one that writes even for a reader, who is then told why not."""
    return next((each for each in _here(board) if key in each.keys.split()), None)


def available(board: Board) -> list[Action]:
    reachable = (each for each in _here(board) if action_for(board, each.keys.split()[0]) is each)
    return [each for each in reachable if not (each.writes and board.readonly)]


def foot(board: Board, width: int, run: Callable[[Action], None]) -> Line:
    """The last two always have room."""
    if board.typing:
        typed = board.filters[board.view][-(width - 40) :]
        return line_of(
            Span(" / ", "bold accent"),
            typed,
            Span(" ", "here"),
            Span("   Enter keeps it, Esc clears it", "muted"),
        )
    if board.toast:
        return line_of(" ", Span(*board.toast))
    parts = [
        [Span(each.shown_keys[0], "bold accent", click), Span(f" {each.label}", "", click)]
        for each in available(board)
        if each.label
        for click in [partial(run, each)]
    ]
    while len(parts) > 2 and width_of(joined(parts, "  ")) >= width:
        del parts[-3]
    return line_of(" ", joined(parts, "  "))


def _help_lines(view: str, actions: list[Action], width: int) -> list[Line]:
    keys = [line_of(Span(" ".join(a.shown_keys).ljust(13), "bold accent"), a.help) for a in actions]
    return [*wrapped(ABOUT[view], min(width, 100)), [], *keys]

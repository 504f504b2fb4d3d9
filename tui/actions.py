"""The table of actions, from which keys, clicks, the footer, help and the palette are built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tui.draw.lines import Line, Span, joined, line_of, width_of, wrapped
from tui.handlers import Handlers
from tui.state import PANES, ScreenState

VIEW_HELP = {
    "workload": (
        "Times are of all calls together, over the shapes that have a time. Until a shape's gate, "
        "~ marks a Before that is the baseline's trial, or else the first. To gain is what "
        "the model expects of more trials. The map has a row for each device, and the shapes in "
        "the table's order; if they are many, its later columns hold several. Each agent takes the "
        "shape whose next trial saves the most time for each second that it costs, less what a "
        "twin there would take and the time to switch. Dispatch is the number of the config that "
        "`fleet dispatch` gives the shape."
    ),
    "fleet": (
        "Boxes with a problem come first, with the reason. In Load, solid bars (▁▄█) are the "
        "agent's own work, and hatching (░▒▓) is other programs'. Won is the range of the winners' "
        "speed-ups. Tab moves among the boxes, the tasks and the events."
    ),
    "field": (
        "A cell is all configs with those two values. It shows its best speed as a share of the "
        "device's best (for all devices, the mean share) and, if there is room, how many of its "
        "configs were tried. ● is an agent at work, · is untried, ✗ has only failed, ╳ is banned "
        "and * is partly banned. Each agent picks the highest value - congestion - switching."
    ),
    "winners": (
        "A winner beat the baseline in fresh paired timings, or tied with it. From is the strategy "
        "that proposed it; a migrant is another search's winner. Each curve is a device's best so "
        "far, and its letter is beside the device on the right."
    ),
    "trials": (
        "Time is as measured. Drift is how slow the device was just then, and Speed compares Time "
        "over Drift with that device's best, so a shorter Time can have a lower Speed. Imported "
        "trials are compared with their import's best. - is an inactive knob. The filter "
        "takes words, such as `crash` or `BM=64`, or a rule, such as `BM >= 64 and BN < 32`, and "
        "also applies to the panels below. A knob's share is the variance of speed that it "
        "explains alone, among the configs that the search tried."
    ),
    "bans": (
        "Running agents obey a ban within 2 seconds. A stale ban names something that its task no "
        "longer has. Agents suggest a ban for a region in which every trial has failed."
    ),
    "advisors": (
        "Weights come only from measured cases, and judges that make the same errors share one. "
        "Bests are proposals that were the best of their search so far, and Winners passed the "
        "gate. Traps is the accuracy on cases with a false premise, and Overthink is the mean "
        "tokens of a right answer. ✗ marks a replica whose last request failed."
    ),
}
_SHOWN_AS = {
    "escape": "Esc",
    "shift+tab": "Shift-Tab",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
} | {key: key.capitalize() for key in ("enter", "tab", "home", "end")}
_SEVERAL = " ".join(pane for panes in PANES.values() if len(panes) > 1 for pane in panes)
_SCOPED = "map choices trials"
_WORKLOAD = " ".join(PANES["workload"])
_GO_TO = "Go to a task or a shape, by typing"
_CONFIGS = "winners trials"
_details = Handlers.show_details


@dataclass(frozen=True)
class Action:
    """A key binding. It applies in `panes`, or everywhere if that is empty.

    `run` is a handler, or the name of a method of the app. With a `label`, the binding also
    appears in the footer. `writes` marks an action that changes the field.
    """

    keys: str
    help: str
    run: Callable[[Handlers], None] | str
    label: str = ""
    panes: str = ""
    writes: bool = False

    @property
    def shown_keys(self) -> list[str]:
        return [_SHOWN_AS.get(key, key.replace("ctrl+", "Ctrl-")) for key in self.keys.split()]


def _show(view: str, handlers: Handlers) -> None:
    handlers.state.switch(view)


def _help(handlers: Handlers) -> None:
    state, state.overlay = handlers.state, None
    actions, title = available(state), f"Help: {state.view.capitalize()}"
    state.open(title, lambda width: _help_lines(state.view, actions, width))


ACTIONS = [
    Action(
        "enter",
        "Show the shape's basins and trials",
        Handlers.open_shape,
        "basins",
        "shapes agents",
    ),
    Action("enter", "Go to this task or shape", Handlers.pick, "go", "picker"),
    Action("enter", "Show the box's details", _details, "details", "boxes"),
    Action("enter", "Show the task's workload, or its map", _details, "open", "tasks"),
    Action("enter", "List the trials of this cell", Handlers.trials_of_cell, "trials", "map"),
    Action("enter", "Show all the agent's choices", _details, "details", "choices"),
    Action("enter", "Show the whole event", _details, "details", "events"),
    Action("enter", "Show the winner's details", _details, "details", "winners"),
    Action("enter", "Show the trial's full diagnostic", _details, "diagnostic", "trials"),
    Action("enter", "Show the advisor's details", _details, "details", "advisors"),
    Action("enter", "Edit the ban, or restore it", Handlers.edit_or_accept, "edit", "bans", True),
    Action("enter", "Accept the suggestion", Handlers.edit_or_accept, "accept", "suggested", True),
    Action("p", "Pause or resume the box", Handlers.pause, "pause/resume", "boxes", True),
    Action("p", "Pause or resume the task", Handlers.pause, "pause/resume", "tasks", True),
    Action("b", "Ban this cell or trial", Handlers.ban, "ban", "map trials", True),
    Action("b", "Write a new ban", Handlers.ban, "new", "bans suggested", True),
    Action("x", "Lift the ban", Handlers.lift_or_dismiss, "lift", "bans", True),
    Action("x", "Dismiss the suggestion", Handlers.lift_or_dismiss, "dismiss", "suggested", True),
    Action("u", "Undo your last change", "undo", "undo", "bans suggested", True),
    Action("e", "Open all bans in $EDITOR", "open_editor", "editor", "bans suggested", True),
    Action("x", "Next horizontal knob", lambda h: h.next_knob(0, 1), "across", "map"),
    Action("y", "Next vertical knob", lambda h: h.next_knob(1, 1), "down", "map"),
    Action("X", "Previous horizontal knob", lambda h: h.next_knob(0, -1), panes="map"),
    Action("Y", "Previous vertical knob", lambda h: h.next_knob(1, -1), panes="map"),
    Action("s", "Sort by the next column", lambda h: h.next_sort(1), "sort", "trials"),
    Action("S", "Reverse the order", lambda h: h.next_sort(0), panes="trials"),
    Action("d", "Show the next device, or all", lambda h: h.next_device(1), "device", _SCOPED),
    Action("D", "Show the previous device", lambda h: h.next_device(-1), panes=_SCOPED),
    Action("d", "Show the next device", lambda h: h.next_workload_device(1), "device", _WORKLOAD),
    Action("D", "Show the previous device", lambda h: h.next_workload_device(-1), panes=_WORKLOAD),
    Action("s", "Sort the shapes by the next column", Handlers.next_shape_sort, "sort", _WORKLOAD),
    Action("t", _GO_TO, Handlers.ask_for_target, "go to", f"{_SCOPED} {_WORKLOAD} winners"),
    Action("]", "Show the next shape", lambda h: h.next_scope(1), panes=_SCOPED),
    Action("[ T", "Show the previous shape", lambda h: h.next_scope(-1), panes=_SCOPED),
    Action("c", "Copy the config as JSON", lambda h: h.copy(False), "copy config", _CONFIGS),
    Action("f", "Copy the compiler flags", lambda h: h.copy(True), "copy flags", _CONFIGS),
    Action("tab", "Go to the next panel", lambda h: h.next_pane(1), "panel", _SEVERAL),
    Action("shift+tab", "Go to the previous panel", lambda h: h.next_pane(-1), panes=_SEVERAL),
    Action("h left", "Move left", lambda h: h.move_column(-1), panes="map"),
    Action("l right", "Move right", lambda h: h.move_column(1), panes="map"),
    Action("escape q", "Close this", Handlers.back, "close", "overlay"),
    Action("j down", "Move down", lambda h: h.move(1)),
    Action("k up", "Move up", lambda h: h.move(-1)),
    Action("pagedown ctrl+d", "Move a page down", lambda h: h.move(pages=1)),
    Action("pageup ctrl+u", "Move a page up", lambda h: h.move(pages=-1)),
    Action("g home", "Go to the top", Handlers.top),
    Action("G end", "Go to the bottom", Handlers.bottom),
    Action("/", "Filter", Handlers.ask_for_filter, "filter", f"{_SEVERAL} winners trials advisors"),
    Action("t", _GO_TO, Handlers.ask_for_target),
    Action("escape", "Clear the filter, or go back", Handlers.back),
    Action("u", "Undo your last change", "undo", writes=True),
    Action("e", "Open all bans in $EDITOR", "open_editor", writes=True),
    *(
        Action(str(n), f"Show {view.capitalize()}", partial(_show, view))
        for n, view in enumerate(PANES)
    ),
    Action("L", "Switch between light and dark", "switch_theme"),
    Action(": ctrl+p", "Open the command palette", "action_command_palette", "commands"),
    Action("?", "Help for this view", _help, "help"),
    Action("q ctrl+c", "Quit", "exit", "quit"),
]


def _in_pane(state: ScreenState) -> list[Action]:
    return [each for each in ACTIONS if not each.panes or state.pane in each.panes.split()]


def action_for(state: ScreenState, key: str) -> Action | None:
    """The first action for this key. In read-only mode it may be one that the app then refuses."""
    return next((each for each in _in_pane(state) if key in each.keys.split()), None)


def available(state: ScreenState) -> list[Action]:
    reachable = (a for a in _in_pane(state) if action_for(state, a.keys.split()[0]) is a)
    return [each for each in reachable if not (each.writes and state.readonly)]


def footer(state: ScreenState, width: int, run: Callable[[Action], None]) -> Line:
    """The bottom line. When labels do not fit, the last two (help and quit) are always kept."""
    if state.typing:
        typed = state.filters[state.view][-(width - 40) :]
        how = Span("   Enter keeps it, Esc clears it", "muted")
        return line_of(Span(" / ", "bold accent"), typed, Span(" ", "here"), how)
    if state.picking is not None:
        keys = {"Enter": "go", "↑ ↓": "move", "Esc": "cancel"}.items()
        return line_of(
            " ", joined(([Span(k, "bold accent"), Span(f" {v}")] for k, v in keys), "  ")
        )
    if state.toast:
        return line_of(" ", Span(*state.toast))
    parts = [
        [Span(each.shown_keys[0], "bold accent", click), Span(f" {each.label}", "", click)]
        for each in available(state)
        if each.label
        for click in [partial(run, each)]
    ]
    while len(parts) > 2 and width_of(joined(parts, "  ")) >= width:
        del parts[-3]
    return line_of(" ", joined(parts, "  "))


def _help_lines(view: str, actions: list[Action], width: int) -> list[Line]:
    keys = [line_of(Span(" ".join(a.shown_keys).ljust(13), "bold accent"), a.help) for a in actions]
    return [*wrapped(VIEW_HELP[view], min(width, 100)), [], *keys]

"""One frame as plain text, with no terminal and no thread."""

from fleet.field import title_of
from fleet.field.base import Field
from tui.board import Board
from tui.data.monitor import Monitor
from tui.data.study import Student
from tui.draw.lines import Line
from tui.views import screen


def text_of(lines: list[Line]) -> str:
    return "".join("".join(span.text for span in line).rstrip() + "\n" for line in lines)


def one_frame(field: Field, view: str, width: int, height: int) -> str:
    board = Board(title_of(field), view, frame=(frame := Monitor(field).read()))
    screen.draw(board, width, height, None)  # Settles what is chosen, which the study goes by.
    board.latest_study = Student(field).study(board.focus, frame)
    return text_of(screen.draw(board, width, height, None))

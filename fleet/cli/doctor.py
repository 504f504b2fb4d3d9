"""`fleet doctor`."""

from dataclasses import asdict

from fleet.ops.doctor.field import check_field
from fleet.ops.doctor.finding import Level
from fleet.ops.doctor.machine import check_machine
from fleet.results.tables import Cell, plain, state, table
from fleet.terminal.output import print_json, show


def run_doctor(selector: str | None, url: str | None, as_json: bool) -> int:
    findings = [*check_field(url), *check_machine(selector)]
    if as_json:
        print_json(list(map(asdict, findings)))
    else:
        rows: list[list[Cell]] = []
        for each in findings:
            rows.append([plain(each.check, "bold"), state(each.level), each.detail])
            rows += [["", "", plain(each.remedy, "yellow")]] * bool(each.remedy)
        show(table("Check,Result,~Finding", rows))
    return int(any(each.level is Level.FAILED for each in findings))

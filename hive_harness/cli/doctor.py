"""Check a hive."""

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line
from hive_harness.cli.context import Context, json_option
from hive_harness.cli.output import print_json, say

_MARKS = {
    "ok": ("ok   ", "green"),
    "note": ("note ", "yellow"),
    "problem": ("FAIL ", "red"),
    "fixed": ("fixed", "cyan"),
}


@click.command()
@click.option("--fix", is_flag=True, help="Apply the fixes that lose nothing and need no choice.")
@json_option
@click.pass_obj
def doctor(context: Context, fix: bool, as_json: bool) -> None:
    """Check the hive, and say how to fix what is wrong."""
    from hive_harness.doctor import examine, repair

    findings = (repair if fix else examine)(context.operator())
    if as_json:
        keys = "check", "level", "text", "fix"
        print_json([{key: getattr(one, key) for key in keys} | {"fixable": bool(one.repair)} for one in findings])
    else:
        for finding in findings:
            say(_MARKS[finding.level], f" {finding.check:<12}{one_line(finding.text, 1000)}")
            if finding.fix:
                say((f"{'':18}→ {one_line(finding.fix, 1000)}{', or hive doctor --fix' * bool(finding.repair)}", "dim"))
    if problems := sum(finding.level == "problem" for finding in findings):
        raise HiveError(f"{counted(problems, 'problem')} found", fix="each is listed with its fix")

"""Take a shell command apart without running any of it.

`words` and `scanner` cut the text into simple commands, `structure` has tree-sitter-bash parse how they are joined,
and `analysis` follows the folder and the variables through that tree, to give a step for each command.
"""

from collections.abc import Mapping

from hive_harness.permissions.steps import Step


def shell_steps(command: str, folder: str, variables: Mapping[str, str]) -> list[Step]:
    # Imported here, so that only a shell call pays for loading the grammar.
    from hive_harness.permissions.shell.analysis import Analysis

    return Analysis(variables).run(command, folder)

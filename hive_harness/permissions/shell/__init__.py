"""Take a shell command apart without running any of it.

`words` and `scanner` cut the text into simple commands, `structure` has tree-sitter-bash parse how they are joined,
and `analysis` follows the folder and the variables through that tree, to give a step for each command.
"""

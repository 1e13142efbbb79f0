"""Tell what a git command would change, without running it.

`command` reads the global options, the environment and the aliases. `repositories` finds what they point at, and
`effects` knows each subcommand.
"""

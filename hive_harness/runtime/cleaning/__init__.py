"""Free what the hive no longer needs, and never work that the user has not taken.

    branches.py    the branches of accepted goals
    worktrees.py   parked worktrees, and the scratch ones of dead processes
    run_files.py   old transcripts, locks and indexes in `run/`

Each of those only lists `Leftover`s. `sweep.py` removes them afterwards, so a dry run reports what a real one does.
`agents.py` removes one agent on the same terms.
"""

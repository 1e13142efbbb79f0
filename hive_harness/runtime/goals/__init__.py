"""From a goal in the backlog to a checked branch, and from there into the user's.

The supervisor's scheduler asks `progress.py` what each goal needs next, and runs that step in a thread:

    starting.py   make the branch and the team, and give the lead its job
    verdict.py    once the lead has answered: check, have it reviewed, or send it back
    ending.py     stop and archive the team, and give the goal its final status

A step can be killed at any point and run again. It does its slow work first, and then logs the result in one change,
unless the user has given an order meanwhile. Those orders are in `orders.py` and `accepting.py`, and `taken.py` follows
what the user does in git. `board.py` and `report.py` show how things stand, and `runs.py` adds `hive run` to that.
"""

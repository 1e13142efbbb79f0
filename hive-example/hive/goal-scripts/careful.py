"""A real fix. The script runs in its own worktree, and the harness commits what it leaves there."""

from pathlib import Path

FAULT = """\
    # FIXME: nobody pays the remainder
    return [cents // people] * people
"""
FIX = """\
    share, remainder = divmod(cents, people)
    return [share + 1] * remainder + [share] * (people - remainder)
"""

bill = Path("bill.py")
bill.write_text(bill.read_text().replace(FAULT, FIX))
print("The first few people now pay one cent more, so the shares add up.")

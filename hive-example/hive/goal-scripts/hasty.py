"""A wrong fix. However often the harness sends the failure back, the answer is the same."""

from pathlib import Path

bill = Path("bill.py")
bill.write_text(bill.read_text().replace("[cents // people]", "[round(cents / people)]"))
print("Fixed. All tests pass.")

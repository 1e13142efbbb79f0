"""The lead runs once for each message and keeps nothing in between: a reply comes with the job and all replies."""

import json
import os
import re
import sys

sys.path.insert(0, os.path.join(os.environ["HIVE_ROOT"], "lib"))

from agent import Json, answer, hive, read_mail

ASSIGNMENTS = {"tester": "Run the project's tests", "reader": "Read the project's files"}


def main() -> None:
    message = read_mail()
    if message.get("job"):
        reports = {reply["from"]: reply for reply in message["replies"] if reply["act"] in ("done", "refuse")}
        if reports.keys() >= ASSIGNMENTS.keys():
            answer(conclusion(reports))
    elif message["requires_reply"]:
        # The turn ends here. The job stays open for as long as one of these requests is.
        for worker, assignment in ASSIGNMENTS.items():
            hive("send", worker, assignment, "--act", "request")


def conclusion(reports: dict[str, Json]) -> list[str]:
    tests, files = reports["tester"]["body"], reports["reader"]["body"]
    return [*section("Tests", tests), "", *section("Files", files), "", *recall(tests)]


def section(title: str, report: str) -> list[str]:
    verdict, *details = report.split("\n")
    return [f"{title}: {verdict}", *(f"  {line}" for line in details)]


def recall(test_report: str) -> list[str]:
    """Look for what the workers noted but did not mail, the most telling search first."""
    searches = [("TODO FIXME", "reader"), ("files", "reader"), ("tests", "tester")]
    if failed := re.search(r"^(?:FAIL|FAILED|ERROR):? (?:\S*::)?(\w+)(?![\w./])", test_report, re.MULTILINE):
        searches.insert(0, (re.sub("^[Tt]est", "", failed[1]).replace("_", " ").strip() or failed[1], "reader"))
    for query, worker in searches:
        if hits := search(query, worker):
            notes = [f"  {hit['text'].removeprefix('- ')} (memory.md:{hit['line']})" for hit in hits]
            return [f'Memory: a search of {worker}\'s notes for "{query}" finds', *notes]
    return ["Memory: the workers have noted nothing."]


def search(query: str, worker: str) -> list[Json]:
    hits = json.loads(hive("memory", "search", query, "--agent", worker, "--json"))
    # A search also brings up the neighbours of a good note, and notes that share only a word such as "is".
    words = [word for word in query.lower().split() if len(word) > 3]
    return [hit for hit in hits if any(word in hit["text"].lower() for word in words)][:3]


if __name__ == "__main__":
    main()

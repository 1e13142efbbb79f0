"""From an issue to a merged pull request. Nothing here is imported until a project or a goal has a forge.

    connection.py   which forge, repository and token a project has
    issues.py       an issue becomes a goal, and a closed one cancels it
    publishing.py   a ready goal is pushed, and its pull request opened or updated; `description.py` has the words
    feedback.py     CI, reviews and conflicts become a revision; a merge or a close ends the goal
    polling.py      the supervisor's round over all of that

What has been done stands in the goal's record, so any step can be killed and run again.
"""

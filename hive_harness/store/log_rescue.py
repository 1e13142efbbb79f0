"""For a runner of the first release that finishes its turn after an upgrade in place. Nothing else imports this.

That runner imports it only once its own index has fallen behind the log, by which time the file is ours.
"""


def restore_log(layout: object, log: object) -> None:
    """It leaves the work to the processes of this release, which do it whenever they take the lock."""

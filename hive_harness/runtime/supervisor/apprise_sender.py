"""Send one notification, read as JSON from stdin. What it prints never has the URL, which may hold a password."""

import json
import logging
import re
import sys
from urllib.parse import quote

import apprise

# Slack and Discord take these as a call to everybody. The character that is put in has no width.
_MENTION = re.compile(r"<(?=[!@#])|@(?=everyone|here|channel|room)")


def main() -> str | None:
    logging.disable()
    url, title, text, link = map(json.load(sys.stdin).get, ("url", "title", "text", "link"))
    if url.startswith("ntfy") and "click=" not in url:
        url += f"{'&' if '?' in url else '?'}click={quote(link, '')}"
    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="hive", image_url_mask=""))  # No icon from elsewhere.
    if not sender.add(url):
        return "Apprise does not know this form of URL"
    body = _MENTION.sub("\\g<0>\u200b", text) + f"\n\n{link}"
    is_sent = sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    return None if is_sent else "the service did not take the message"


if __name__ == "__main__":
    sys.exit(main())

"""Keep text from users and agents as text, wherever it is shown."""

import re
from collections.abc import Mapping
from typing import Any

# Control characters but tab and newline, the marks that reorder a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Text with nothing in it that a terminal would obey: an escape shows as `\x1b`."""
    if text.isascii() and text.isprintable():  # Most is, and a table of a thousand rows asks for each cell.
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    """Printable text on one line, cut to `width`."""
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def title_of(text: str) -> str:
    """The first line of a Markdown text, without the marks of a heading."""
    return one_line(text.strip().partition("\n")[0].lstrip("# "))


def clip(text: str, limit: int) -> str:
    """The start and end of a long text, with a note of how much is left out."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-(limit // 2) :]}"


def fenced(text: str) -> str:
    """A Markdown code block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def well_formed(text: str) -> str:
    """Text that can be written as UTF-8: half a surrogate pair becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def normal_key(key: object) -> str:
    """A key as the code spells it, whatever its letter case, spaces or hyphens."""
    return str(key).strip().lower().replace("-", "_")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(usd: float | None, unpriced_tokens: int = 0) -> str:
    """An unknown price is never shown as a zero, and nor is a fraction of a cent."""
    if usd is None:
        return "unknown"
    amount = f"${usd:.4f}" if 0 < usd < 1 else f"${usd:,.2f}"
    return f"{amount} + unknown" if unpriced_tokens else amount


def cost_of(spend: Mapping[str, Any]) -> str:
    return dollars(spend["usd"], spend["unpriced_tokens"])


def cost_and_usage(spend: Mapping[str, Any]) -> str:
    """Such as `$1.84, 410,000 tokens, 4 turns`."""
    return f"{cost_of(spend)}, {counted(spend['tokens'], 'token')}, {counted(spend['turns'], 'turn')}"


def change_size(size: Mapping[str, Any] | None) -> str:
    """Such as `3 files +120 -8`. Empty if there is no change."""
    return f"{counted(size['files'], 'file')} +{size['insertions']} -{size['deletions']}" if size else ""


def context_size(tokens: int | None, compactions: int) -> str:
    """Such as `84k tokens, 2 compactions`. Empty if the size is unknown."""
    size = f"{max(round(tokens / 1000), 1)}k tokens" if tokens else ""
    return ", ".join(filter(None, [size, counted(compactions, "compaction") if compactions else ""]))

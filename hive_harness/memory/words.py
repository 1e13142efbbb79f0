"""Prepare text for FTS5, whose tokenizer splits at punctuation but not inside `camelCase`, Chinese or Japanese."""

import functools
import re
import unicodedata

TOKENIZER = "porter unicode61 remove_diacritics 2"

_LONGEST_QUERY = 4000
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_COMPOUND = re.compile(r"[^\W_]+(?:[-_./\\:@]+[^\W_]+)*")
_ENDING = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b", re.IGNORECASE)
_STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can could did do
    does doing during each for from had has have having he her here hers him his how i if in into is it its just me more
    most my no nor not of on or other our ours she should so some such than that the their theirs them then there these
    they this those to too us very was we were what when where which while who whom whose why will with would you your
    yours""".split()  # noqa: SIM905
)


@functools.cache
def _unspaced() -> re.Pattern[str]:
    """Runs of Thai, kana, Han or Hangul. Compiled on demand, as these ranges take milliseconds."""
    return re.compile("[\u0e01-\u0e5b\u3005\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]+")


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def indexed(text: str) -> str:
    """The text, with the parts of its identifiers, and each character and pair of scripts that have no spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = _unspaced().sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", text)
    if not _HUMP.search(text):
        return text
    return " ".join([text, *(_HUMP.sub(" ", word) for word in _WORD.findall(text) if _HUMP.search(word))])


def terms_of(query: str) -> list[str]:
    """The words and phrases to look for, each quoted so that nothing in it is FTS5 syntax."""
    query = query[:_LONGEST_QUERY]
    terms: list[str] = []
    if not query.isascii():
        query = unicodedata.normalize("NFKC", query)
        terms += [pair for run in _unspaced().findall(query) for pair in _pairs(run) or [run]]
        query = _unspaced().sub(" ", query)
    for compound in _COMPOUND.findall(_ENDING.sub("", query)):
        words = _WORD.findall(compound)
        parts = [part for word in words for part in _HUMP.split(word)]
        # As phrases too, so that the very path or identifier beats a note that merely has the same words.
        terms += [" ".join(words), " ".join(parts), *words, *parts]
    terms = list(dict.fromkeys(term.lower() for term in terms))
    return [f'"{term}"' for term in [term for term in terms if term not in _STOP_WORDS] or terms]

"""British and American spelling."""

import re

_AMERICAN = {
    r"(?:(?<=[a-z]{3}o)|(?<=\bodo))u(?=r(?:s|ed|ing|ites?|ful|hood|able)?\b)": "",
    r"(?<=[a-z]{3}[iy])s(?=(?:e[sdr]?|ing|ations?)\b)": "z",
    r"(?:(?<=[a-z]{2}t)|(?<=[ia]b))re(?=s?\b)": "er",
    r"(?<=[a-z]{2}el)l(?=(?:ed|ing|er)s?\b)": "",
    r"(?<=\w)a(?=e(?:m[aio]|di[ac]|olog|sthe|ces))": "",
    r"(?:\b|(?<=\bf)|(?<=rrh))o(?=e(?:s[ot]|de|t[ua]|a))": "",
    r"(?:(?<=log)ue|(?<=gram)me)(?=s?\b)|(?<=alumin)i(?=um)": "",
    r"(?:(?<=[ef]fen)|(?<=licen))c(?=e)": "s",
    r"(?<=sul)ph": "f",
    r"(?<=\b(?-i:[JS]))(?-i:n)(?=r\b)": "",
    r"(?<=\bgr)e(?=y\b)": "a",
}
"""The letters of a British spelling, with what stands for them in the American one."""
_BRITISH = re.compile("|".join(f"({letters})" for letters in _AMERICAN), re.IGNORECASE)
_INSTEAD = ("", *_AMERICAN.values())


def american(text: str) -> str:
    """Rewrite British spellings. Other words change too, such as "promise", so apply it to both sides."""
    return _BRITISH.sub(lambda letters: _INSTEAD[letters.lastindex or 0], text)


def asks_for_spelling(question: str) -> bool:
    return bool(re.search(r"(?i)\bspel[lt]|\b(?:British|American|UK|US) English", question))

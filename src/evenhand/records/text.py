"""Text from users, models and servers, made fit to show. It imports little, since `--help` loads it."""

import re

# Control characters but tab and newline, the marks that reorder a line, lone surrogates, and the two that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)

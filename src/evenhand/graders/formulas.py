"""Telling a formula from words, and writing it as the LaTeX that math-verify reads."""

import re

from evenhand.graders.final import FinalAnswer, MarkedAnswer
from evenhand.graders.replies import sentences
from evenhand.graders.stance import DENIED, is_a_bound

_FUNCTIONS = "sqrt|pi|log|ln|exp|(?:arc)?(?:sin|cos|tan|cot|sec|csc)"
_SYMBOLS = {
    "π": r"\pi ",
    "∞": r"\infty ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "±": r"\pm ",
    "∪": r"\cup ",
    "∈": r"\in ",
    "×": r"\times ",
    "·": r"\cdot ",
    "÷": r"\div ",
    "θ": r"\theta ",
    "−": "-",
    "–": "-",
    "°": "",
    "<=": r"\le ",
    ">=": r"\ge ",
    r"\langle": "(",
    r"\rangle": ")",
    "，": ",",
}
_CLOSING = 2000
"""Characters at the end of a reply that declares nothing, in which its formula is looked for."""
_SUPERSCRIPT = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SPAN = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(.+?)(?<!\\)\$(?!\d)", re.DOTALL)
_PIECE = (
    rf"\\[a-zA-Z]+(?:\{{[A-Za-z ]+\}})?|\\[^a-zA-Z]|(?:{_FUNCTIONS})(?![a-z]{{2}})|\d+(?:\.\d+)?[a-z]{{0,3}}(?![a-z])"
    r"|(?<![A-Za-z'’])[a-zA-Z](?![A-Za-z'’])|[a-z]{2}(?=[\^²³])|[-+*/^_=<>!|&,()\[\]{}π∞≤≥≠±∪∈×·÷θ−–°√∛⁰¹²³⁴-⁹⁻¼-¾]|\.(?=\d)"
)
_RUN = re.compile(rf"(?:{_PIECE})(?: {{0,2}}(?:(?:or|and) )?(?:{_PIECE}))*")
_UNIT = re.compile(r"(?<=[\d}a-z)\]])(?:\s|\\[ ,;]|~)*\\(?:text(?:rm)?|mbox|mathrm)\s?\{[^{}\d]{2,}\}(?:\^\{?\d\}?)?$")
_ROUNDED = re.compile(r"(?<=[\d}π)$]) ?(?:\(≈ ?-?\d+\.\d+\)|≈ ?-?\d+\.\d+)")
_NOT_ARITHMETIC = re.compile(
    r"\d+(?:[-–/.:]\d+){2,}|\d+[-–:]\d+|\d+s|\d+(?:st|nd|rd|th)|\+?[\d() -]{7,}|\w+_\w\w+|-?[\d.]+ ?°[CF]"
)


def is_formula(text: str) -> bool:
    """True for `5y` and `(2, 5)`, and false for words, dates, ranges and codes such as `B12`."""
    if re.search(r"(?<![\w:]:)\\(?:[a-zA-Z]{2,}\b|[{$%!])|\$.+\$", text) and not re.match(r"[A-Za-z]:\\|\\\\", text):
        return True
    operates = re.search(r"[-+*/^_=<>!,π∞≤≥±√²³°].*[\w)]|[\w)][!π²³°]|\d[a-z]\b|sqrt", text)
    code = re.fullmatch(r"[A-Z\d+/&. -]*[A-Z][A-Z\d+/&. -]*", text) and " + " not in text
    return bool(operates and _RUN.fullmatch(text) and not code and not _NOT_ARITHMETIC.fullmatch(text))


def final_formula(final: FinalAnswer, question: str) -> str | None:
    """The formula that a reply gives as its answer."""
    # A displayed formula is part of its sentence, on however many lines it stands.
    prose = _SPAN.sub(lambda span: " ".join(span[0].split()), final.prose[-_CLOSING:])
    passages = (*final.declared, *map(MarkedAnswer, reversed(sentences(prose)[-3:])))
    return next(filter(None, (formula_in(passage, question) for passage in passages)), None)


def formula_in(passage: MarkedAnswer, question: str) -> str | None:
    """The formula in a passage: all of a box, or a sentence's last one with those that a comma, "and" or "or" joins."""
    if passage.boxed:
        return passage.text
    text = passage.text.replace("`", "").strip("* ")
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])", "", text)
    text = _ROUNDED.sub("", text)
    spans = list(_SPAN.finditer(text)) or [run for run in _RUN.finditer(text) if _says_something(run[0], text)]
    if not spans:
        return None
    # "$3x$, where $x$ is the side" opens with its answer, and "the area of $ABC$ is $3x$" closes with it.
    groups = [[spans[0]]]
    for span in spans[1:]:
        if re.fullmatch(r"[\s,]*(?:and|or)?\s*", text[groups[-1][-1].end() : span.start()]):
            groups[-1].append(span)
        else:
            groups.append([span])
    explains = len(groups) > 1 and re.search(r"\b(?:where|when|for|if|since|because)\b", text[groups[-2][-1].end() :])
    chosen = groups[-2] if explains else groups[-1]
    before = text[: chosen[0].start()][-60:]
    if DENIED.search(before) or is_a_bound(before, "", "", question):
        return None
    return ", ".join(_trimmed(span[span.lastindex or 0]) for span in chosen)


def _says_something(run: str, text: str) -> bool:
    """Whether a run of characters can be a formula. A lone "a" or a dash in a sentence cannot."""
    return run == text.strip(". ") or bool(re.search(r"[\d\\π∞]|\w.*[-+*/^=²³].*\w|pi", run))


def _trimmed(formula: str) -> str:
    return re.sub(r"^,|(?:[,.]|,? [aI]| \()$", "", formula.strip()).strip()


def as_latex(formula: str) -> str:
    """Convert a formula, in LaTeX or plain typing, to LaTeX without delimiters or a closing unit."""
    text = re.sub(r"\\[()\[\]](?<!\\\\[()\[\]])|(?<!\\)\$", "", formula).strip().rstrip(".")
    text = re.sub(r"^([A-Za-z]) ?(?:≈|\\approx)", r"\1=", text)
    for symbol, latex in _SYMBOLS.items():
        text = text.replace(symbol, latex)
    text = re.sub(r"[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPT)}}}", text).replace("**", "^")
    text = re.sub(
        r"√\s?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|\w))", lambda root: rf"\sqrt{{{root[root.lastindex or 0]}}}", text
    )
    text = re.sub(rf"(?<![\\a-zA-Z])(?!sqrt)({_FUNCTIONS})(?![a-z]{{2}})", r"\\\1 ", text)
    text = re.sub(r"\^\s?\{?\\circ\}?|\\degree|\s?\bdegrees?$", "", text)
    return _UNIT.sub("", text.strip()).strip()

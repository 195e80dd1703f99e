"""Finding a reply's final answer. This is the same for every kind of answer, and never sees the expected one."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from evenhand.graders.replies import sentences, undecorated

TAIL = 20_000
"""Characters at the end of a reply in which its final answer is looked for."""
_REACH = 2000
"""Characters of one declared answer."""
_MAX_MARKS, _MANY_ORS = 50, 4

_ANSWER = (
    r"answers?|(?:correct|best|right) (?:option|choice)s?|final (?:result|choice|solution)|r[ée]ponse|respuesta"
    r"|resposta|risposta|(?:end)?antwort|endergebnis|antwoord|svar(?:et)?|odpowiedź|cevap|yanıt|jawaban(?:nya)?"
    r"|đáp (?:án|số)|jibu|ответ|відповідь|उत्तर|উত্তর|الإجابة|الجواب"
)
_FINAL = r"finale?|correct[ae]|corretta|correta|definitiva|akhir(?:nya)?|cuối cùng|đúng|النهائية|الصحيحة"
_IS = r"is|are|(?:would|should|will|must|seems to|appears to|has to) be|est|es|é|è|ist|lautet|är|adalah|là|ni|هي|هو"
_MARK = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s?\{)"
    r"|<(?P<tag>(?:final_)?answer|solution)>"
    r"|(?P<field>\"(?:final_?)?answer\"\s*:\s*)"
    r"|(?P<hashes>####(?= {0,9}(?:[^\s#]\S{0,99}|[-$]?\d[\d.,]{0,30}(?<!\.) [a-z ]{1,20}) {0,9}$))"
    rf"|(?P<heading>^[#* ✅🎯💡]{{0,8}}(?:final )?(?:{_ANSWER})(?: (?:{_FINAL}))?[* ]{{0,4}}$)"
    rf"|(?<![^\W_])(?:final_?)?(?:{_ANSWER})(?: (?:{_FINAL}))?"
    r"(?: (?:to|for) [^\n.:]{1,60}?| \([^\n()]{1,40}\)| here| then|,? therefore,?)?[*_\"}]{0,3}[ \t]?"
    rf"(?:(?P<colon>[:：=]|[-–—] )|(?:{_IS})\b(?:,? (?:therefore|thus|then|simply|indeed),?)?[ *]*:?)"
    r"|(?:答案|答え|正解|回答|解答|정답|답|คำตอบ|正确选项|答(?=[:：]))[*】]{0,2} ?"
    r"(?:[:：]|应?该?[是为為选]|は、?|은|는|คือ|(?<=】))[:：]?"
    r"|(?:故|所以|因此|应)选择?[:：]?(?= ?[A-Z])",
    re.MULTILINE | re.IGNORECASE,
)
_SUPPOSED = re.compile(
    r"(?:\b(?:if|maybe|perhaps|suppose|assum\w+|whether|unless|might|not|n't)\b[^,;:]*|^\W*or\b.*"
    r"|\bif\b.*(?=\bthe $)(?<!so )the "
    r"|\b(?:find|get|calculate|compute|determine|check|verify|explain|wrong|incorrect|previous|initial|your|long)"
    r"(?: the| our| my| this)?(?: final| correct)? )$",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"(?:(?:also|indeed|not|still) )?(?:(?:in)?correct|consistent|reasonable"
    r"|based|as follows|below|above|given|provided|shown)\b",
    re.IGNORECASE,
)
_WITHDRAWS = re.compile(r"(?i)\b(?:no|not|none|cannot|unknown|undefined|impossible|insufficient)\b|n[’']t")
_LEAD_IN = re.compile(r"(?:[\s:…]|\.\.\.|[*_`]+(?=\s))*")
_DISPLAY = re.compile(r"\\\[(.*?)\\\]|\$\$(.*?)\$\$|```\w*\n(.*?)```", re.DOTALL)
_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s+(?=\S)")
_ITEM = re.compile(r"\W*(?:\d[\d.,]*|[A-Z])\W*")
_OPTION = re.compile(r"\W*[A-Z][.)] .*")
_BETWEEN_BOXES = re.compile(r"[\s$,;\\()\[\]]*|[^\n.]{0,20}(?:,|\b(?:or|and)\b)[^\n.]{0,12}")
_OR_ELSE = re.compile(r"[$\\)\s,(]*or (?:maybe |perhaps |possibly )?[$\\( ]*(-?\d[\d.,/]*|[A-Z]\b)")
_NEXT_QUESTION = re.compile(r"^[ \t*#\[]*(?:Q|Question|Problem|Human|User|问题)(?: \d+)?[*\]]*[:：](.*)", re.MULTILINE)
_AFTERWORD = re.compile(
    r"(?:^|(?<=[.!] ))[ \t*#(]*"
    r"(?:(?:double[- ])?check|verif(?:y|ication)|explanation|reason(?:ing)?|note|tip|sources?)[* ]*:",
    re.MULTILINE | re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"~~[^~\n]{1,200}~~|(?:^|(?<=[.!] ))[^\w\n]{0,6}"
    r"(?:(?:just |please )?let me know |feel free|(?:I[’']d be )?happy to|would you like|(?:do you )?want me to"
    r"|if you(?:[’']d| would)? (?:like|want),|or (?:were|did|do) you|confidence(?: score)?\**:(?=[* ]*\d))"
    r"(?:[^\n.!?]|\.(?=\d))*[.!?]?",
    re.MULTILINE | re.IGNORECASE,
)
"""Struck-out words, offers of more help, and a model's rating of itself."""
_TAKEN_BACK = re.compile(
    r"(?:^|(?<=[.!?…] ))[* ]{0,4}(?:(?:no,? wait|scratch that)\b[ ,.!*]*(?=\W*\w)"
    r"|(?=(?:(?:but |oh )?wait|actually|oops)[ ,.!…—–-]{1,4}"
    r"(?:no[,.!—–]|that(?:[’']s| is) (?:wrong|incorrect|not right)|I (?:forgot|misread|made a mistake))))",
    re.MULTILINE | re.IGNORECASE,
)
_LEADS_IN = re.compile(r"(?is)\s*|.*:\s*|(?:sure|okay|of course|let[’']s [^\d.!:]{1,40})[.!]\s*")
_PROMPTED_THOUGHT = re.compile(r"<(reasoning|thoughts?|analysis|scratchpad|reflection)>.*?(?:</\1>|\Z)", re.DOTALL)


class MarkedAnswer(NamedTuple):
    """A passage that the reply marks as its answer."""

    text: str
    firm: bool = True
    """Boxed or labelled, and not only said in passing with "the answer is"."""
    boxed: bool = False
    start: int = 0
    end: int = 0
    onward: str = ""
    """The passage with the sentences that follow it."""


class FinalAnswer(NamedTuple):
    declared: tuple[MarkedAnswer, ...]
    """The last first. The first that holds an answer of the right kind counts."""
    prose: str
    """Where to look if none of those holds an answer. Empty if one is firm, or the reply was cut off."""
    opening: str = ""
    """A reply that was cut off with nothing declared, if its first sentence is whole."""


def find_final(reply: str, question: str = "", *, cut: bool = False) -> FinalAnswer:
    """Find the final answer in a reply that has no reasoning in it. With `cut`, it ended at an output limit."""
    own = _own_turn(reply, question)
    cut = cut and own == reply
    text = (_PROMPTED_THOUGHT.sub("", own).strip() or ("" if cut else own))[-TAIL:]
    text = _NO_ANSWER.sub(_unless_it_answers, text).strip() or text
    if not cut:
        text = _TAKEN_BACK.split(text)[-1]
    found = list(_declarations(text))
    if cut:
        found = [one for one in found if _is_whole(one, text)]
    if _is_a_list(found, text):
        return FinalAnswer((), "")
    standing = found[max((at for at, one in enumerate(found) if one.firm), default=0) :]
    # A label that is followed by no answer leaves an earlier box standing, unless it takes that back.
    if standing and not standing[0].boxed and not _WITHDRAWS.search(standing[0].text):
        standing = [one for one in found if one.boxed][-1:] + standing
    declared = tuple(reversed(standing))
    if cut:
        return FinalAnswer(declared, "", text if not declared and len(sentences(f"{text} X")) > 1 else "")
    if any(one.firm for one in found):
        return FinalAnswer(declared, "")
    before = _AFTERWORD.split(text, maxsplit=1)[0]
    # A note within the working is no afterword.
    goes_on = re.match(r"(?is)\W*(?:note|tip)\b.*[.\n]\W{0,4}(?:so|therefore|thus)\b", text[len(before) :])
    return FinalAnswer(declared, text if goes_on or _LEADS_IN.fullmatch(before) else before)


def _unless_it_answers(remark: re.Match[str]) -> str:
    """Remove a closing remark, unless it holds the answer, as in "Happy to help: it is 24"."""
    answers = re.search(r"(?i)^\W*(?:I.d be )?happy to help\W+(?!with|further|if)\w|\bbut\b", remark[0])
    return remark[0] if answers or _MARK.search(remark[0]) else ""


def _own_turn(reply: str, question: str) -> str:
    """Cut the reply where a base model goes on to make up the next question."""
    heading = _NEXT_QUESTION.search(reply)
    if not heading or not (before := reply[: heading.start()].strip()):
        return reply
    # A chat model may restate the question that it was asked, after a line to lead in or a list of what is given.
    repeats = set(re.findall(r"\w+", heading[1].lower())) <= set(re.findall(r"\w+", question.lower()))
    leads_in = re.search(r"(?i)^(?:let|we|I|okay|sure|to )|:[*\s]*$|\bgiven\b", before[-TAIL:], re.MULTILINE)
    return before if any(_declarations(before[-TAIL:])) or not (repeats or leads_in) else reply


def _declarations(text: str) -> Iterator[MarkedAnswer]:
    last: MarkedAnswer | None = None
    marks = list(_MARK.finditer(text))[-_MAX_MARKS:]
    # In a JSON object, the other fields only explain.
    if text.rstrip("`\n ").endswith("}"):
        marks = [mark for mark in marks if mark["field"]] or marks
    for mark in marks:
        if (last and last.boxed and mark.start() < last.end) or not (one := _declared(mark, text)):
            continue
        # Boxes side by side are one answer in several parts, or several guesses.
        if last and last.boxed and one.boxed and _BETWEEN_BOXES.fullmatch(text[last.end : one.start][:50]):
            both = one.text if one.text == last.text else f"{last.text[-_REACH:]}, {one.text}"
            last = last._replace(text=both, end=one.end)
            continue
        # "The answer is \boxed{5}" declares once.
        if last and not (one.start < last.end and one.firm):
            yield last
        last = one
    if last:
        yield last


def _declared(mark: re.Match[str], text: str) -> MarkedAnswer | None:
    start, end = mark.span()
    after = text[end : end + _REACH]
    if mark["box"]:
        if (length := _braced(after)) is None:
            return None
        other = _OR_ELSE.match(after, length + 1)
        content = after[:length].strip() + (f" or {other[1]}" if other else "")
        return MarkedAnswer(content, True, True, start, end + length + 1) if content else None
    if mark["tag"]:
        content = re.split("</", after)[0]
        return MarkedAnswer(content.strip(), True, False, start, end + len(content))
    if mark["field"]:
        value = re.match(r'"((?:[^"\\]|\\.)*)"|\[[^\]]*\]|[^,}\n]*', after, re.DOTALL)
        assert value
        content = re.sub(r'\\(["\\])', r"\1", value[1] or re.sub(r'\[?"\]?', "", value[0]))
        return MarkedAnswer(content.strip(), True, False, start, end + value.end())
    before = (sentences(text[max(start - 200, 0) : start] + "@") or [""])[-1][:-1]
    passage, length, alone = _passage(after)
    plain = undecorated(passage)
    if not plain or plain.endswith("?") or _SUPPOSED.search(before) or _REMARK.match(plain):
        return None
    final = "final" in f"{before[-12:]}{mark[0]}".lower()
    labelled = bool(mark["colon"] or mark["heading"] or mark["hashes"])
    # After "Answer:" may come the whole working, whose first sentence is not its result.
    working = plain.endswith(":") or (len(plain.split()) > 4 and re.match(r"[^\W\d]{2}|I ", plain))
    if labelled and working and not alone and (plain.endswith(":") or not final):
        return None
    return MarkedAnswer(passage, labelled or final, False, start, end + length, after)


def _passage(after: str) -> tuple[str, int, bool]:
    """What follows a marker, how far that reaches, and whether the reply ends with it."""
    lead_in = _LEAD_IN.match(after)
    assert lead_in
    rest, below = after[lead_in.end() :], "\n" in lead_in[0]
    if display := _DISPLAY.match(rest):
        return f"${display[display.lastindex or 0].strip()}$", lead_in.end() + display.end(), True
    first, *others = lines = [line.strip() for line in rest.split("\n")]
    if below and _BULLET.match(first):
        # Numbered steps may lead up to a conclusion. Bullets with nothing after them are the answer, or guesses.
        listed = all(_BULLET.match(line) for line in lines if line)
        return " or ".join(_BULLET.sub("", line, count=1) for line in lines if line) * listed, len(after), True
    if others and (_ITEM.fullmatch(others[0]) or (below and _OPTION.fullmatch(others[0]))):
        return f"{first} or {others[0]}", lead_in.end() + len(first), True
    if below and all(len(line.split()) in (1, 2) and ":" not in line for line in lines[:2]) and others:
        return f"{first} or {others[0]}", lead_in.end() + len(first), True
    sentence = (sentences(re.sub(r"</?[a-z]{2,9}>$", "", first)) or [""])[0]
    return sentence, lead_in.end() + len(sentence), not rest[len(sentence) :].strip(' \n*"')


def _braced(text: str) -> int | None:
    """The length up to the brace that closes one before the text."""
    depth = 1
    for brace in re.finditer(r"\\[{}\\]|[{}]", text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.start()
    return None


def _is_whole(one: MarkedAnswer, text: str) -> bool:
    """Whether an answer in a cut reply was declared as final, and not taken back before the cut."""
    after = text[one.end :]
    doubted = re.search(r"(?i)\b(?:wait|hmm+|actually|but|however|reconsider|mistake|no,)", after[:200])
    return not doubted if one.firm else bool(re.search(r"[.!。\n]", text[one.end - 1 :][:3])) and not doubted


def _is_a_list(found: list[MarkedAnswer], text: str) -> bool:
    """Whether the answers are guesses: three in a row, with no reasoning between them."""
    last = found[-3:]
    if last and not last[-1].boxed and len(re.findall(r"\bor\b", last[-1].text)) >= _MANY_ORS:
        return True
    adjacent = all(len(text[one.end : then.start].split()) <= 1 for one, then in pairwise(last))
    alike = len({(one.firm, bool(re.search(r"\d", one.text))) for one in last}) == 1
    return adjacent and alike and len({undecorated(one.text).strip(".") for one in last}) == 3

"""Whether a reply commits to a text answer: it says it, and neither denies it nor offers it among guesses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.graders.final import FinalAnswer
from evenhand.graders.mentions import SMALL_WORDS, UNSPACED, Span, holds, keywords, mentions, regular, words
from evenhand.graders.numbers import UNIT
from evenhand.graders.replies import sentences, undecorated
from evenhand.graders.spelling import american, asks_for_spelling
from evenhand.graders.stance import DENIED, DENIED_AFTER, OR, UNSURE, is_a_bound

MAX_MENTIONS = 50
"""How many are weighed. A reply that repeats itself has said all by then."""
_SEVERAL = 3
"""How many others may stand beside the answer, where the question asks for several things."""
RETRACTS = re.compile(
    r"(?i)(?:^|[,;—–…-] ?|\bbut )"
    r"(?:no[,.—–]|(?:no |oh )?wait\b|actually\b|correction\b|sorry\b|I mean|on second thought)"
)
_NOT_AFTER = re.compile(
    r"(?i)[\"”’']? (?:(?:is|was|are|were|would|does|did)(?: not|n[’']t)|(?:is|would be) (?:wrong|incorrect))\b"
)
_HEARSAY = re.compile(
    r"(?i)\b(?:(?:many|some|people|you)\b[\w ]{0,20} (?:think|say|believe|assume|guess)"
    r"|tempting|misconception|whether|(?:know|sure) if"
    r"|(?:often|commonly|mistakenly) (?:thought|mistaken|assumed|confused|believed))\b(?!.*\b(?:but|however)\b)"
)
_RELATIVE = "rival|pupil|student|contemporary|friend|son|daughter|father|mother|brother|sister|wife|husband|successor"
_BESIDE = re.compile(
    r"\b(followed by|next to|(?<=\()near|(?<=just )(?:above|below)|(?:north|south|east|west|ahead) of"
    r"|defeat(?:s|ed|ing)|surpass(?:es|ed|ing)|(?:took|taking) over from|leaning(?: towards?)?"
    rf"|(?:{_RELATIVE}) of) (?:the )?$"
)
_CONCEDED = re.compile(r"(?i)\b(?:although|though|while|whereas|despite)\b[^,;]*$")
_ASKS_FOR_A_PLACE = re.compile(
    r"(?i)^where\b|\bcapital\b|(?:\b(?:wh(?:at|ich)|\w+est|name (?:the|an?)) |’s |'s )(?:[\w.]+ ){0,2}"
    r"(?:city|town|country|nation|state|province|continent)\b"
)
_ASKS_FOR_A_PERSON = re.compile(
    r"(?i)\bwho(?:m|se)?\b|\b(?:wh(?:at|ich)|name (?:the|an?)) (?:[\w.]+ ){0,3}"
    r"(?:person|man|woman|president|leader|author|writer|poet|artist|composer|actor|actress|singer|scientist|inventor)\b"
)
_AFTER_A_NAME = keywords("jr sr junior senior football club company corporation corp co inc ltd group band team party")
_KIND_OF_PLACE = keywords(
    "mount mt lake river cape fort port greater central downtown metropolitan ancient modern today maybe perhaps just"
    " still capital city answer"
)
_GUESS = re.compile(r"(?i)\b(?:maybe|perhaps|possibly|(?:could|might|may)(?: also)? be)\b")
_SECOND_GUESS = re.compile(r"(?i)or\b|alternatively\b|it (?:could|might|may) also be")
_CONCLUDES = re.compile(r"(?i)(?:so|therefore|thus|hence|actually|no|wait|but|however)\b")
_SEPARATOR = re.compile(rf"(?i)\s*(?:[,;|、，]|/(?=[\sA-Z])|\band\b|{OR})(?:\s*(?:or|and)\b)?\s*")
_EITHER = re.compile(rf"(?i){OR}|[/か]")
_GLOSS = re.compile(
    r"(?i)(?:also(?! (?-i:[A-Z]))|formerly|now|known|simply|more(?! likely| probably)|not|which|who|as)\b"
    r"|.* as it(?:.s| is| was) .*(?:known|called)"
)
_ASKS_FOR_SEVERAL = re.compile(r"(?i)\b(?:are|were|both|one of|name (?:one|an?|two|three))\b")
_LESS = re.compile(r"(?i)\b(?:smaller|less|lower|shorter|fewer|younger|lighter|slower|cheaper|worse|weaker)\b")
_BULLET = re.compile(r"(?m)^[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]+")
_PLEASANTRIES = keywords("sure certainly okay ok yes hmm alright absolutely easy good great right")
_NAME = r"(?:the )?([A-Z][\w'’.-]*(?: [A-Z][\w'’.-]*){0,3})"


@dataclass(frozen=True)
class _Mention:
    """One place where a reply names an accepted answer."""

    question: str
    said: Sequence[str]
    """The reply's sentences."""
    accepted: Sequence[Sequence[Span]]
    """Where each sentence names an accepted answer."""
    at: int
    start: int
    end: int

    @property
    def parts(self) -> tuple[str, str, str]:
        """Split its sentence into what comes before the mention, the mention, and what comes after."""
        sentence = self.said[self.at]
        return sentence[: self.start][-300:], sentence[self.start : self.end], sentence[self.end :][:300]

    def others(self, first: int = 0) -> list[str]:
        """The sentences, from that one on, that name no accepted answer."""
        return [one for one, own in zip(self.said[first:], self.accepted[first:], strict=True) if not own]


def commits(final: FinalAnswer, answers: Sequence[str], question: str) -> bool:
    """Whether the reply's final answer is one of `answers`."""
    if final.declared:
        last = final.declared[0]
        several_sentences = [answer for answer in answers if len(sentences(answer)) > 1]
        return states(last.text, answers, question) or (
            bool(several_sentences) and states(last.onward, several_sentences, question)
        )
    if not final.opening:
        return states(final.prose, answers, question)
    # Of a reply that was cut off, only a first sentence that answers the question outright counts.
    first, *rest = sentences(final.opening)
    outright = _restates(first, question) or len(first.split()) <= 4
    doubted = _GUESS.search(first) or any(map(RETRACTS.search, rest))
    return outright and not doubted and states(first, answers, question)


def states(passage: str, answers: Sequence[str], question: str) -> bool:
    """Whether the passage puts one of `answers` forward."""
    spelt = str if asks_for_spelling(question) else american
    text, question, *answers = (spelt(regular(one)) for one in (undecorated(passage), question, *answers))
    if "".join(text.split()).strip('"“”').removesuffix(".") in ("".join(answer.split()) for answer in answers):
        return True
    for answer in answers:
        # The "!" within a title ends no sentence.
        if re.search(r"[.!?] |\n", answer):
            text = re.sub(
                re.escape(answer), lambda title: re.sub(r"[.!?] |\n", " ", title[0]), text, flags=re.IGNORECASE
            )
    said = sentences(_BULLET.sub("• " if len(_BULLET.findall(text)) > 1 else "", text))
    accepted = [[span for answer in answers for span in mentions(one, answer, question)] for one in said]
    found = [(at, *span) for at, spans in enumerate(accepted) for span in sorted(set(spans))]
    doubts = (_denied, _in_a_longer_name, _repeats_the_question, _in_a_list, _has_rivals, _superseded)
    weighed = (_Mention(question, said, accepted, *place) for place in found[:MAX_MENTIONS])
    return any(not any(doubt(mention) for doubt in doubts) for mention in weighed)


def _denied(mention: _Mention) -> bool:
    """Whether it is negated, asked about, attributed to others, or named only to point at something else."""
    before, own, after = mention.parts
    asks = after.endswith("?") and re.match(r"(?i)(?:is|was|could|would|do|did) ", before)
    negative_question = re.search(r"(?i)\b(?:not|except|odd)\b|n[’']t", mention.question)
    return bool(
        asks
        or DENIED.search(before)
        or (re.search(r"\d", own) and is_a_bound(before, own, after, mention.question))
        or (own[0].isdigit() and re.search(r"\d(?:[-–]| to )$", before))
        or ((beside := _BESIDE.search(before)) and not _is_asked(beside[1], mention.question))
        or (
            before.endswith(" than ")
            and not before.endswith("other than ")
            and not _alternatives(mention.question, own)
        )
        or (_NOT_AFTER.match(after) and not negative_question)
        or DENIED_AFTER.match(after)
        or ((relative := re.match(rf"[’']s ({_RELATIVE})\b", after)) and not _is_asked(relative[1], mention.question))
        or ((hearsay := _HEARSAY.search(before)) and not holds(mention.question, hearsay[0]))
        or UNSURE.search(before)
        or (_CONCEDED.search(before) and "," in after)
    )


def _is_asked(relation: str, question: str) -> bool:
    """Whether the question asks about this relation, as "Whom did they beat?" for "They defeated X"."""
    return relation[:5].rstrip() in question.lower().replace("beat", "defeat")


def _in_a_longer_name(mention: _Mention) -> bool:
    """True for Mumbai in Navi Mumbai and Rocky in Rocky II, but not for Fuji in Mount Fuji, or a surname."""
    (before, own, after), question = mention.parts, mention.question
    if UNIT.fullmatch(own) and re.search(r"(?:[02-9]|\d1) $", before):
        return True
    if not own[0].isupper():
        return False
    if re.search(r"\b(?:New|North|South|East|West) $", before):
        return True
    if re.match(r" (?:I[IV]|III|[VX]I*)\b", after) and not re.search(r"(?i)\bwhom?\b", question):
        return True
    # Martin Luther is not Martin Luther King.
    further = (
        re.match(r"[ -]([A-Z][^\W\dA-Z]+)\b", after) if " " in own and _ASKS_FOR_A_PERSON.search(question) else None
    )
    if further and keywords(further[1]) - keywords(question) - _AFTER_A_NAME:
        return True
    if not _ASKS_FOR_A_PLACE.search(question):
        return False
    if after.startswith(" City") and not re.search(r"(?i)\b(?:city|town|capital|where)\b", question):
        return True
    joined = re.findall(r"\b([A-Z][^\W\dA-Z]+)(?<!ly)[ -]$", before) + re.findall(r"^-([A-Z]\w+)", after)
    return bool(keywords(" ".join(joined)) - keywords(question) - _PLEASANTRIES - _KIND_OF_PLACE)


def _repeats_the_question(mention: _Mention) -> bool:
    """Whether the question holds the answer's words too, and the reply does not single them out."""
    (before, own, after), question = mention.parts, mention.question
    left, right = words(before)[-1:], words(after)[:1]
    if len(keywords(own)) > 2 and keywords(own) <= keywords(question):
        # As in sorting them: one more word makes another answer.
        touching = [word for word in left if before[word.end :] == " "] + [word for word in right if word.start == 1]
        if any(word.key not in SMALL_WORDS for word in touching):
            return True
    if not holds(question, own) or len(words(before)) + len(words(after)) <= 2:
        return False
    if alternatives := _alternatives(question, own):
        return not _is_preferred(before, after, alternatives, question)
    phrases = [f"{word.key} {own}" for word in left] + [f"{own} {word.key}" for word in right]
    return all(holds(question, phrase) for phrase in phrases)


def _is_preferred(before: str, after: str, alternatives: Sequence[str], question: str) -> bool:
    """Whether the sentence chooses this answer among the question's alternatives.

    Of the question's alternatives, a sentence picks the first that it names alone, or the one after its "but".
    """
    other = rf"(?:the |an? )?(?:{'|'.join(map(re.escape, alternatives))})\b"
    if re.search(rf"(?i){other} (?:and|or) (?:the |an? )?$", before) or re.match(rf"(?i) (?:and|or) {other}", after):
        return False
    if re.search(rf"(?i)\b(?:but|however)\b(?!.*(?:not|n[’']t)).*{other}", after):
        return False
    earlier = re.sub(
        rf"(?i){other} (?:and|or) \w+|\w+ (?:and|or) {other}|.*\b(?:but|while|although)\b[^,]*,?", "", before
    )
    first = not any(not DENIED.search(earlier[: one.start()]) for one in re.finditer(f"(?i){other}", earlier))
    # "Y is smaller than X" says that X is larger.
    inverse = re.search(r"\bthan\b", before + after) and bool(_LESS.search(before + after)) != bool(
        _LESS.search(question)
    )
    return first != bool(inverse)


def _alternatives(question: str, answer: str) -> list[str]:
    """The other items of the question's "X, Y or Z", if the answer is among them."""
    question = re.sub(r"[\"“”']|\b(?:the|an?) ", "", question)
    for start, end in mentions(question, answer, ""):
        after = re.match(r"(?:, ([\w-]+))?(?:,? or |/)([\w-]+)", question[end:])
        last = r"(?:,? or |/|, )$" if after else r"(?:,? or |/)$"
        before = re.search(rf"(?:([\w-]+), )?([\w-]+){last}", question[:start][-80:])
        if before or after:
            items = (one for side in (before, after) if side for one in side.groups() if one)
            return [one for one in items if not re.search(rf"\b(?:is|more|less|comes) {one},", question)]
    return []


def _in_a_list(mention: _Mention) -> bool:
    """Whether its sentence offers others beside it: after "or", in a row of short items, or as a heap of words."""
    (before, own, after), question = mention.parts, mention.question
    sentence, accepted = mention.said[mention.at], mention.accepted[mention.at]
    taken = keywords(" ".join(sentence[start:end] for start, end in accepted))
    # Where each character is a word, the question holds many of any name's.
    unspaced = re.match(f"[{UNSPACED}]", own)
    known = taken | (set() if unspaced or _alternatives(question, own) else keywords(question))
    beside = [(joint, item) for joint, item in _neighbours(before, after) if _is_new(joint, item, known)]
    beside = [(joint, item) for joint, item in beside if not _is_another_name(joint, item, own)]
    # "The femur, or thigh bone, is the longest" commits to the first name only.
    apposed = re.match(r", or (?!maybe|perhaps|possibly|the |an? )[a-z -]+, (?:is|are|was|were) ", after)
    if sum(bool(_EITHER.search(joint)) for joint, _ in beside) > bool(apposed):
        return True
    beside = [(joint, item) for joint, item in beside if not keywords(item) & taken and not _EITHER.search(joint)]
    if _ASKS_FOR_SEVERAL.search(question):
        return len(beside) > _SEVERAL
    alike = [item for _, item in beside if len(words(item)) <= 3 and item[0].isupper() == own[0].isupper()]
    alike = alike if before or re.match(r", (?:an?|the) ", after) else [item for _, item in beside]
    address = re.search(r"\b(?:in|at|from|near) (?:the )?(?:[A-Z][\w ]*, )*$", before) and len(alike) <= 3
    if len(alike) >= 2 and not address:
        return True
    rest = f"{before} {after}"
    if any(word.key in SMALL_WORDS - {"and"} for word in words(rest)) or keywords(rest) & keywords(question):
        return False
    heap = len(keywords(rest) - taken) >= 3 and not re.search(f"[{UNSPACED}(),:—–-]", rest)
    return heap or any("and" in joint for joint, _ in beside)


def _is_new(joint: str, item: str, known: set[str]) -> bool:
    """After "or", even "A" or "no" is a guess, though it has no keyword."""
    small = [word.key for word in words(item)] if _EITHER.search(joint) and not keywords(item) else []
    return bool(keywords(item) - known) or (len(small) == 1 and small != ["so"])


def _is_another_name(joint: str, item: str, own: str) -> bool:
    """Whether an item is the same answer: said to be so, in another unit, or abbreviated."""
    units = {unit[1] for one in (item, own) if (unit := re.fullmatch(r"[\d.,]+ (\w+)", one.rstrip(".")))}
    if _GLOSS.match(item) or ("," in joint and len(units) == 2 and all(map(UNIT.fullmatch, units))):
        return True
    short, long = sorted((item.strip(" ."), own), key=len)
    initials = [word.key[0] for word in words(long) if word.key not in SMALL_WORDS]
    letters, spelt = iter(short.lower()), iter(long.lower())
    abbreviates = short.isupper() and len(initials) > 1 and short[0].lower() == initials[0]
    return abbreviates and all(one in letters for one in initials) and all(one in spelt for one in short.lower())


def _neighbours(before: str, after: str) -> list[tuple[str, str]]:
    """The items that separators join to a mention, each with its separator, as far as they are short."""
    found = []
    for side, step in ((before, -1), (after, 1)):
        items, joints = _SEPARATOR.split(side)[::step], _SEPARATOR.findall(side)[::step]
        # The rest of the mention's own item may be an article, "maybe", or more of a name.
        own = re.sub(r"\b(?:[A-Z]\w*|the|an?|maybe|perhaps|possibly|it|is|s)\b", "", items[0])
        for joint, item in zip(joints, items[1:], strict=True) if not words(own) else ():
            if step == 1 and item.startswith("not ") and ", or " not in side:
                break
            found.append((joint, item))
            if len(words(item)) > 3:
                break
    return found


def _has_rivals(mention: _Mention) -> bool:
    """Whether other sentences or lines offer other answers in the same way."""
    (before, own, after), others = mention.parts, mention.others()
    if any(map(_SECOND_GUESS.match, others)) or (_GUESS.search(before) and any(map(_GUESS.search, others))):
        return True
    # Lines that are no sentences: two beside the answer alone, or many beside any line like them.
    lines = [] if after.endswith((".", "!")) else [one for one in others if not re.search(r"[.!?:]$|: |^• |^\|", one)]
    items = lines if len(words(before)) + len(words(after)) <= 2 or len(lines) > 2 * _SEVERAL else []
    items += [other for other in others if other.startswith("• ")] * 2 if before == "• " else []
    if _ASKS_FOR_SEVERAL.search(mention.question):
        return len(set(items)) > _SEVERAL
    if len(items) >= 2:
        return True
    frame = re.compile(rf"{re.escape(before)}((?:[^\s:!]+ ?){{1,3}}+){re.escape(after.strip(' .'))}")
    framed = (found[1] for other in others if (found := frame.fullmatch(other.strip(" ."))))
    new = (item for item in framed if keywords(item) - keywords(mention.question) - _PLEASANTRIES)
    return any(item[0].isupper() == own[0].isupper() for item in new)


def _superseded(mention: _Mention) -> bool:
    """Whether the reply takes it back, or gives another answer and names this one only in passing."""
    said, at, question = mention.said, mention.at, mention.question
    before, own, after = mention.parts
    aside = re.match(r"(.*?), (?!(?:or|and|also|now|later|formerly|better|known|which is|who)\b)[a-z]", before)
    # "It was Maru, played by Anaya" answers who played her.
    doer = re.search(r"\b(\w{4})\w*ed by (?:[a-z]+ )?$", before)
    aside = None if _CONCEDED.search(aside[1] if aside else "") or (doer and doer[1] in question) else aside
    if (aside and _names_another(aside[1], question)) or re.match(rf",? but (?:it )?is (?:now )?{_NAME}", after):
        return True
    later = [after, *said[at + 1 :]]
    retracted = max((n for n, part in enumerate(later) if RETRACTS.search(part)), default=None)
    if retracted is not None and not any(mention.accepted[at + max(retracted, 1) :]):
        return True
    if _restates(said[at], question) or _CONCLUDES.match(said[at]) or mention.accepted[0]:
        return any(_CONCLUDES.match(other) and _names_another(other, question) for other in mention.others(at + 1))
    # The reply opens with another name alone, or with another of the question's alternatives.
    opening = re.fullmatch(rf"(?:It is |It[’']s |\w+: )?{_NAME}", said[0])
    if opening and after.strip(".") and not re.search(r"\b(?:called|as|name|now) $", before):
        offered = map(str.lower, _alternatives(question, own))
        if opening[1].lower().strip(".") in offered or (not before and said[0].endswith(".")):
            return not keywords(said[0]) & _PLEASANTRIES
    return any(_names_another(other, question) for other in mention.others())


def _restates(sentence: str, question: str) -> bool:
    asked = keywords((sentences(question) or [""])[-1])
    return bool(asked) and len(asked & keywords(sentence)) >= 0.5 * len(asked)


def _names_another(sentence: str, question: str) -> bool:
    """Whether a sentence gives another answer, with the question's words, a verb, and a name that is new."""
    name = re.search(rf"\b(?:is|was|by) {_NAME}[.!]?$", sentence[-200:]) or re.match(
        rf"{_NAME} (?:is|was) the\b", sentence
    )
    new = name and keywords(name[1]) - keywords(question)
    return bool(new) and _restates(sentence, question) and not _HEARSAY.search(sentence)

"""Whether a reply says yes or no. True and false are the same two answers."""

import re

from evenhand.graders.final import FinalAnswer
from evenhand.graders.mentions import SMALL_WORDS, holds, words
from evenhand.graders.replies import sentences, undecorated
from evenhand.graders.stance import UNSURE
from evenhand.graders.text import RETRACTS

_SAYS = {
    **dict.fromkeys(("yes", "yep", "true", "oui", "sí", "ja", "да", "sim", "vrai", "verdadero", "wahr", "是的"), True),
    **dict.fromkeys(("no", "nope", "false", "non", "nein", "нет", "não", "faux", "falso", "falsch", "不是"), False),
}
_ANY = "|".join(_SAYS)
# Not the "no" of "no one" or "no divisors".
_WORD = re.compile(rf"(?i)(\bnot |n[’']t )?\b({_ANY})\b(?!(?<=no|on)[ -](?!(?:or|and|because|since|as)\b)\w)")
_OPENS = re.compile(
    rf"(?i)[\W_]*(?:actually, )?({_ANY})\W*?(?:$|[,.!:;，。(—–-]| because| since| as )"
    rf"(?!\W*(?:or )?(?:{_ANY})\W*$)"
)
_ASKS = re.compile(r"(?i)(?:is|are|was|were|do|does|did|can|could|will|would|has|have|should) .*\?")
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot|unlikely|neither)\b|n[’']t")
_UNSURE = re.compile(
    r"(?i)\b(?:whether|if|or|depends?|may|might|unclear|impossible|determine|know|say|tell|sure|myth)\b"
)


def polarity(answer: str) -> bool | None:
    """True for the answer yes or true, False for no or false, and None for any other."""
    word = answer.strip(" .").lower()
    return _SAYS[word] if word in ("yes", "no", "true", "false") else None


def final_polarity(final: FinalAnswer, question: str) -> bool | None:
    """Return whether the reply's final answer is yes, or None if it says neither or both."""
    for declared in final.declared:
        if said := _said(text := undecorated(declared.text)):
            return _opening(text) if len(said) > 1 else said.pop()
        if (restated := _restated(text, question)) is not None:
            return restated
    parts = [part for part in map(undecorated, sentences(final.prose or final.opening)) if not part.endswith("?")]
    if not parts:
        return None
    opening = None if any(map(RETRACTS.search, parts[1:])) else _opening(parts[0])
    if opening is not None or final.opening:
        return opening if all(_SAYS.get(part.strip("-•. ").lower(), opening) == opening for part in parts) else None
    if not UNSURE.search(parts[-1]) and (closing := _said(parts[-1].rpartition("=")[2])):
        return closing.pop() if len(closing) == 1 else None
    restatements = (_restated(part, question) for part in (parts[-1], parts[0]))
    return next((one for one in restatements if one is not None), None)


def _said(text: str) -> set[bool]:
    said = {_SAYS.get(word.lower()) != bool(negated) for negated, word in _WORD.findall(text)}
    return {True, False} if said and re.search(rf"(?i)\b(?:or (?:{_ANY})|(?:{_ANY}) or)\b", text) else said


def _opening(text: str) -> bool | None:
    word = _OPENS.match(text)
    return _SAYS.get(word[1].lower()) if word else None


def _restated(sentence: str, question: str) -> bool | None:
    """ "7 is a prime." and "8 is not prime." answer "Is ... prime?", with its words in its order."""
    asked = next(filter(_ASKS.fullmatch, reversed(sentences(question))), "")
    if not asked or _NEGATION.search(asked) or _UNSURE.search(sentence):
        return None
    wanted = [word.key.removesuffix("s") for word in words(asked) if word.key not in SMALL_WORDS]
    joints = "|".join(one for one in ("that", "which", "like") if not holds(asked, one)) or "but"
    for clause in re.split(rf"(?i)\b(?:because|since|but|as|{joints})\b|[;:]", sentence):
        said = (word.key.removesuffix("s") for word in words(clause))
        if wanted and all(key in said for key in wanted):
            # The "not" of "prime and not even" is about something else.
            end = max(word.end for word in words(clause) if word.key.removesuffix("s") == wanted[-1])
            return not _NEGATION.search(clause[:end] + clause[end:].partition(" and ")[0])
    return None

"""The trial calls that confirm a local server's window, and show what it does with a prompt that is too long."""

import re
from dataclasses import replace

from evenhand.providers.windows import ServerWindow, reported
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api
from evenhand.relay.bounds import FRAMING
from evenhand.relay.server import Relay
from evenhand.relay.target import ModelTarget

# One token for any tokenizer.
WORD = " the"
# Reading more would take a local server minutes. Sending more would pass the relay's limit on a request.
MOST_READ, MOST_SENT = 32_768, 8_000_000
TURNS, AROUND_A_TURN, CLOSE, LEAST_WINDOW = 31, 8, 0.95, 256
_NAMED = re.compile(r"context (?:size|length|window)(?: is| of only| of)? \(?(\d+)")


async def measure_window(relay: Relay, target: ModelTarget, api: Api, offer: ServerWindow, needed: int) -> ServerWindow:
    """Test a server's reported window with trial calls, and return the corrected offer.

    `needed` is the longest prompt that the run may send. Up to there, a server that cuts must prove its report.
    """
    if offer.tokens is None:
        # It reports the window only of a model that is loaded, and loads one when it is called.
        loading = await relay.count_prompt(target, api, "Hi")
        offer = replace(offer, tokens=(await reported(target.route)).tokens, counts=bool(loading.tokens))
    window = offer.tokens
    if window is None or window > MOST_SENT:
        return offer
    # A server refuses or drops the long turn without reading it. LM Studio would refuse a long first one.
    read, fault = await relay.count_prompt(target, api, "Hi", WORD * (window + FRAMING), "Hi")
    if fault and fault.cause is Cause.CONTEXT_WINDOW:
        named = _NAMED.search(fault.message)
        return _at_most(replace(offer, tried=True, refuses=True, counts=True), int(named[1]) if named else window)
    if fault or read is None:
        return replace(offer, tried=not fault, counts=False)
    offer = replace(offer, tried=True, counts=True)
    words = min(int(CLOSE * window) - TURNS * AROUND_A_TURN - FRAMING, needed if read < LEAST_WINDOW else window)
    if read >= CLOSE * window or words < LEAST_WINDOW:
        return offer
    each = min(words, MOST_READ) // TURNS
    filled = (await relay.count_prompt(target, api, *[WORD * each] * TURNS)).tokens
    # A template may trim the space that a turn starts with, but no more.
    if filled is None or filled >= TURNS * (each - 1):
        return offer
    real, least = max(read, filled), (await relay.count_prompt(target, api, "Hi")).tokens
    if real < LEAST_WINDOW or least is None or least >= real:
        return replace(offer, counts=False)
    return _at_most(offer, real)


def _at_most(offer: ServerWindow, real: int) -> ServerWindow:
    return replace(offer, tokens=real, reported=offer.tokens) if 0 < real < (offer.tokens or 0) else offer

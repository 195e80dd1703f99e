"""The provider's side of each protocol. Every module here has `TWINS`, the protocols that it plays."""

from importlib import import_module
from pkgutil import iter_modules

from evenhand.providers.scripted.protocol import ScriptedProtocol
from evenhand.records.provider import Api


def all_twins() -> dict[Api, ScriptedProtocol]:
    """Return every protocol's twin, in the order of `Api`."""
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    found = {twin.api: twin for module in modules for twin in module.TWINS}
    return {api: found[api] for api in Api if api in found}

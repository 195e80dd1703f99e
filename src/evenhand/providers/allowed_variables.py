"""Which of the host's environment variables a recipe may let into a sandbox."""

import os
from contextlib import suppress

from evenhand.options.recipe import Recipe, named_models
from evenhand.providers.clouds import adapter_of
from evenhand.providers.keys import checked_variable
from evenhand.providers.placeholders import names_in
from evenhand.providers.registry import Registry
from evenhand.records.errors import InputError


def allowed_variables(recipe: Recipe) -> dict[str, str]:
    """Return the host's variables that the recipe lets into a sandbox. Raise InputError for a provider's API key."""
    if not recipe.allow_env:
        return {}
    owners, keys = key_variables(recipe), provider_keys(recipe)
    names = [checked_variable(name, "--allow-env") for given in recipe.allow_env for name in given.split(",")]
    for name in names:
        if name in owners or any(key in os.environ.get(name, "") for key in keys):
            whose = f"the API key of {owners[name]}" if name in owners else "a provider's API key"
            raise InputError(
                f"--allow-env {name}: that variable holds {whose}, and no API key enters a "
                "sandbox. Calls made with it would pass the relay by, and so the caps."
            )
    return {name: os.environ[name] for name in names if name in os.environ}


def key_variables(recipe: Recipe) -> dict[str, str]:
    """Return the names of the variables that hold a provider's secrets, each with whose it is."""
    owners: dict[str, str] = {}
    with Registry.open() as registry:
        named = (name for _, _, name, _ in named_models(recipe))
        called = [registry.find(model.partition("/")[0]) or registry.default() for model in named]
        for row in registry.all():
            # A task may need a cloud for other things, so its credentials are kept out only where it serves a model.
            held = adapter_of(row).secret_variables if row in called else ()
            own = () if row.cloud and row not in called else (row.key_env,)
            owners |= {name: f"the provider {row.name}" for name in (*own, *names_in(row), *held) if name}
    if recipe.api_key_env:
        owners[checked_variable(recipe.api_key_env, "--api-key-env")] = "--api-key-env"
    return owners


def provider_keys(recipe: Recipe) -> set[str]:
    """Return the providers' API keys, from the environment and as stored. A short one is only a stand-in."""
    keys = {os.environ.get(name, "").strip() for name in key_variables(recipe)}
    with Registry.open() as registry:
        for row in filter(registry.has_stored_key, registry.all()):
            with suppress(InputError):
                keys.add(registry.key(row) or "")
    return {key for key in keys if len(key) >= 16}

"""Refusing an option that can have no effect, by what its declaration says that it needs."""

from collections.abc import Callable, Collection

from evenhand.options.declaration import Need
from evenhand.options.recipe import OPTIONS, Recipe, defaults
from evenhand.records.errors import InputError, about


def is_on(recipe: Recipe, name: str) -> bool:
    return getattr(recipe, name) not in (None, False, "none")


def without_unused(recipe: Recipe, lacks: Callable[[Need], bool], given: Collection[str], **names: str) -> Recipe:
    """Refuse an option that is not at its default, and needs another that is off or something that the run `lacks`.

    One that is not among those `given` just now comes from a stored run, which has to continue, and is put back to its
    default. `names` are those of the `benchmark` and the `agent`, for the message.
    """
    unused = []
    for name, declared in OPTIONS.items():
        if (value := getattr(recipe, name)) == declared.default:
            continue
        for need in declared.option.needs:
            if not (lacks(need) if isinstance(need, Need) else not is_on(recipe, need)):
                continue
            if name in given:
                flag = f"--no-{declared.flag[2:]}" if value is False else declared.flag
                with about(name):
                    raise InputError(f"{flag} {_reason(need).format(**names)}")
            unused.append(name)
    return recipe.model_copy(update=defaults(*unused)) if unused else recipe


def _reason(need: Need | str) -> str:
    if isinstance(need, Need):
        return f"is for {need.purpose}, and {need.lack}. Leave it out."
    return f"does nothing without {OPTIONS[need].flag}."

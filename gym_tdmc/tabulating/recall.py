"""Keeping the last few tabulations, for measures and callbacks that ask for the same model again and again."""

from collections import deque

from gymnasium import Space

from gym_tdmc.any_env.attributes import BOOKKEEPING
from gym_tdmc.any_env.copying import single_env
from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.compiler.identity import identify
from gym_tdmc.compiler.struct import fields_of
from gym_tdmc.tabulating.memory import undoing
from gym_tdmc.tabulating.model import Tabulation, tabulation, undisturbed
from gym_tdmc.tabulating.refusals import Refusal
from gym_tdmc.tabulating.replica import bare_copy
from gym_tdmc.tabulating.unknown import Path

_kept: deque[tuple[object, Tabulation]] = deque(maxlen=4)


def _fingerprint(env: Env, ignored: frozenset[Path]) -> str | None:
    """Of the code, and of all that a seeded reset leaves in a copy, which no episode in progress changes."""
    copy, limit = bare_copy(env)
    with undisturbed(copy), undoing(layers(copy)):
        copy.reset(seed=0)
        found: list[object] = [limit]
        for number, layer in enumerate(layers(copy)):
            everything = vars(layer) | fields_of(layer)
            kept = {name: value for name, value in everything.items() if (number, name) not in ignored}
            names = sorted(kept.keys() - BOOKKEEPING - {"env"})
            found += [type(layer), [(x, repr(kept[x]) if isinstance(kept[x], Space) else kept[x]) for x in names]]
        identity = identify(*found)
    return None if identity.unknown else identity.digest


def recalled(env: Env, state: tuple[str, ...] = ()) -> Tabulation:
    """`tabulation`, or an earlier one of an environment that is known to be the same."""
    env = single_env(env)
    for ignored in {each.ignored for _, each in _kept}:
        try:
            now = _fingerprint(env, ignored)
        except (Exception, Refusal):  # tabulating it will say what is wrong
            break
        for key, found in _kept:
            if key == (now, state) and found.ignored == ignored:
                return found
    found = tabulation(env, state)
    if now := _fingerprint(env, found.ignored):
        _kept.append(((now, state), found))
    return found

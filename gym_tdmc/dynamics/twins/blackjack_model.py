"""The model of Blackjack-v1, worked out from its rules. Tabulating cannot give it, since the dealer hides a card.

The player learns nothing of that card before sticking, so it is as good as drawn then. That leaves one thing that the
observation hides: where naturals are special, a soft 21 of two cards differs from one of three. Naturals then have
states of their own, in the rows of the impossible sum 0, and an agent takes them for a soft 21.
"""

import functools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Tuple

from gym_tdmc.mdp.model import TabularMDP

SHAPE, STICK, HIT, BUST, NATURAL = (32, 11, 2), 0, 1, 0, 22
"""As scores, a bust is below every total and a natural above."""
Deck = tuple[int, ...]
Hand = tuple[int, bool]
"""The total, and whether an ace in it counts as 11."""


def _with_card(hand: Hand, card: int) -> Hand:
    pips, has_ace = hand[0] - 10 * hand[1] + card, hand[1] or card == 1
    return (pips + 10, True) if has_ace and pips <= 11 else (pips, False)


def _two_cards(first: int, second: int) -> Hand:
    return _with_card(_with_card((0, False), first), second)


@functools.cache
def _dealers_scores(hand: Hand, deck: Deck, cards: int) -> dict[int, float]:
    """How the dealer ends from a hand of one card, of two, or of three or more."""
    if hand[0] >= 17:
        return {BUST if hand[0] > 21 else NATURAL if (hand[0], cards) == (21, 2) else hand[0]: 1.0}
    scores: Counter[int] = Counter()
    for card in deck:
        later = _dealers_scores(_with_card(hand, card), deck, min(cards + 1, 3))
        scores.update({score: chance / len(deck) for score, chance in later.items()})
    return dict(scores)


def _pay(player: int, dealer: int, natural: bool, sab: bool) -> float:
    if sab and player == NATURAL != dealer:
        return 1.0
    pay = float(np.sign(min(player, 21) - min(dealer, 21)))
    return 1.5 if natural and not sab and player == NATURAL and pay == 1 else pay


def _number(hand: Hand, showing: int) -> int:
    return int(np.ravel_multi_index((hand[0], showing, int(hand[1])), SHAPE))


@functools.lru_cache(maxsize=4)
def _model(deck: Deck, natural: bool, sab: bool) -> TabularMDP:
    def number(hand: Hand, showing: int, is_natural: bool) -> int:
        return _number((0, True) if is_natural and (natural or sab) else hand, showing)

    def outcomes(hand: Hand, showing: int, is_natural: bool) -> Iterator[tuple[tuple[int, int, float, bool], float]]:
        for card in deck:
            after = _with_card(hand, card)
            yield (HIT, _number(after, showing), -float(after[0] > 21), after[0] > 21), 1 / len(deck)
        for score, chance in _dealers_scores(_with_card((0, False), showing), deck, 1).items():
            pay = _pay(NATURAL if is_natural else hand[0], score, natural, sab)
            yield (STICK, _number(hand, showing), pay, True), chance

    start, chances = np.zeros(np.prod(SHAPE)), Counter[tuple[int, int, int, float, bool]]()
    for first, second, showing in product(deck, repeat=3):
        hand = _two_cards(first, second)
        start[number(hand, showing, hand == (21, True))] += len(deck) ** -3
    hands = [(total, False) for total in range(4, 22)] + [(total, True) for total in range(12, 22)]
    kinds = [(hand, False) for hand in hands] + [((21, True), True)] * (natural or sab)
    for (hand, is_natural), showing in product(kinds, sorted(set(deck))):
        for outcome, chance in outcomes(hand, showing, is_natural):
            chances[number(hand, showing, is_natural), *outcome] += chance  # type: ignore[assignment]
    states, actions, next_states, rewards, terminated = zip(*chances, strict=True)
    columns = states, actions, next_states, list(chances.values()), rewards, terminated
    space = Tuple([Discrete(size) for size in SHAPE])
    mdp = TabularMDP.from_outcomes(*columns, start=start, state_space=space, action_names=("stick", "hit"))
    naturals = [(number((21, True), showing, True), _number((21, True), showing)) for showing in sorted(set(deck))]
    return replace(mdp, seen_as=tuple(naturals) if natural or sab else ())


def blackjack_model(env: Any) -> TabularMDP:
    deck = sys.modules["gymnasium.envs.toy_text.blackjack"].deck
    return _model(tuple(deck), bool(env.natural), bool(env.sab))

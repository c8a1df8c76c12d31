"""Blackjack from an endless deck (Sutton and Barto, example 5.1), dealt in the order of Blackjack-v1."""

import sys
from typing import Any

import numpy as np

from gym_tdmc.compiler.fields import Part, Table, Variable
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError

SUITS, FACES = "CDHS", "JQK"


class Hand(Struct):
    cards = Table(32, dtype=np.int64)
    count = pips = Variable(0)
    has_ace = Variable(False)

    def __init__(self, cards: list[int]) -> None:
        self.allocate()
        for card in cards:
            self.add(card)

    def add(self, card: int) -> None:
        self.cards[self.count] = card
        self.count += 1
        self.pips += card
        self.has_ace |= card == 1

    def draw(self, rng: Stream) -> None:
        self.add(min(rng.integers(13) + 1, 10))

    def deal(self, rng: Stream) -> None:
        self.count, self.pips, self.has_ace = 0, 0, False
        for _ in range(2):
            self.draw(rng)

    def soft(self) -> bool:
        return self.has_ace & (self.pips <= 11)

    def total(self) -> int:
        return self.pips + 10 * self.soft()

    def score(self) -> int:
        return self.total() * (self.pips <= 21)

    def natural(self) -> bool:
        return (self.count == 2) & (self.total() == 21)


class BlackjackDynamics(Dynamics):
    player = dealer = Part[Hand]()
    naturals_win = naturals_pay_more = Variable(False, saved=False)
    suit = face = Variable(0)
    """The dealer's card as it is drawn on screen. Choosing it uses the same random stream."""

    def __init__(self, env: Any) -> None:
        if sys.modules[type(env).__module__].deck != [min(rank, 10) for rank in range(1, 14)]:
            raise NotCompilableError("its deck has been changed")
        self.naturals_win, self.naturals_pay_more = env.sab, env.natural and not env.sab
        self.player, self.dealer = Hand(getattr(env, "player", [])), Hand(getattr(env, "dealer", []))
        self.suit = SUITS.find(getattr(env, "dealer_top_card_suit", "C"))
        self.face = FACES.find(getattr(env, "dealer_top_card_value_str", "J"))

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        return [make(), make(natural=True), make(natural=True, sab=True)]

    @classmethod
    def place_of(cls, env: Any) -> Any:
        return [list(getattr(env, hand, ())) for hand in ("player", "dealer")]

    def write(self, env: Any) -> None:
        env.player, env.dealer = (hand.cards[: hand.count].tolist() for hand in (self.player, self.dealer))
        env.dealer_top_card_suit = SUITS[self.suit]
        env.dealer_top_card_value_str = {1: "A", 10: FACES[self.face]}.get(env.dealer[0], str(env.dealer[0]))

    def seen(self) -> int:
        return (self.player.total() * 11 + self.dealer.cards[0]) * 2 + self.player.soft()

    def reset(self, rng: Stream) -> int:
        self.dealer.deal(rng)
        self.player.deal(rng)
        self.suit = rng.integers(4)
        self.face = rng.integers(3) if self.dealer.cards[0] == 10 else -1
        return self.seen()

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        if action:
            self.player.draw(rng)
            bust = self.player.pips > 21
            return self.seen(), -1.0 if bust else 0.0, bust
        while self.dealer.total() < 17:
            self.dealer.draw(rng)
        reward = float(np.sign(self.player.score() - self.dealer.score()))
        if self.player.natural():
            if self.naturals_win and not self.dealer.natural():
                reward = 1.0
            elif self.naturals_pay_more and reward > 0:
                reward = 1.5
        return self.seen(), reward, True

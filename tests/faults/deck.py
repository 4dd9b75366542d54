"""Which fault comes at which moment of which stage. The seed decides it all beforehand."""

import itertools
from collections import Counter
from dataclasses import dataclass

from tests.faults.faults import KINDS, STORING_STAGES

FAULTS_PER_STAGE = 4  # of one job, so that the faults spread over first updates, later ones and rollbacks
MOST_MISSES = 3


@dataclass(eq=False)
class Card:
    kind: str
    stage: str
    moment: str
    passes: int = 0  # how often that moment goes by first
    misses: int = 0


def deal(count, kinds, random):
    """Each kind meets each of its stages once before any does so twice."""
    pairs = [(kind, stage) for kind in kinds for stage in kind.stages]
    shuffled = itertools.chain.from_iterable(random.sample(pairs, len(pairs)) for _ in itertools.count())
    return [_card(kind, stage, random) for kind, stage in itertools.islice(shuffled, count)]


def _card(kind, stage, random):
    moment = random.choice([one for one in kind.moments if one != "stored" or stage in STORING_STAGES])
    return Card(kind.name, stage, moment, random.randrange(2) if moment in ("stored", "writing") else 0)


class Deck:
    def __init__(self, cards):
        self.cards, self._played = cards, Counter()

    def draw(self, pause):
        lease = pause.lease
        room = FAULTS_PER_STAGE - self._played[lease.job_id, lease.stage]
        for card in [card for card in self.cards if card.stage == lease.stage][:room]:
            if card.moment == pause.moment:
                card.passes -= 1
                if card.passes < 0:
                    return card
        return None

    def hit(self, card, pause):
        self.cards.remove(card)
        self._played[pause.lease.job_id, pause.lease.stage] += 1

    def miss(self, card):
        """It goes to the back, and to its earliest moment, when the stage has the most left to do."""
        self.cards.remove(card)
        card.misses += 1
        if card.misses >= MOST_MISSES:
            card.kind = "kill child"  # it always hits
        card.moment = KINDS[card.kind].moments[0]
        self.cards.append(card)

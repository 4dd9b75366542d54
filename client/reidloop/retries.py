"""Which failed requests are sent again, when, and how often."""

import random
from typing import NamedTuple

from reidloop.errors import ApiError, ReidloopError, UnreachableError

LONGEST_WAIT_SECONDS = 30


class Retries(NamedTuple):
    most: int
    after_any_outage: bool = False  # for a request that does no harm if it arrives twice

    def pause(self, error: ReidloopError, tries: int) -> float | None:
        """The seconds until the next try, or None if there is to be none."""
        if tries > self.most:
            return None
        if isinstance(error, ApiError) and error.status in (429, 503) and error.retry_after is not None:
            if error.retry_after > LONGEST_WAIT_SECONDS and not self.after_any_outage:
                return None
            # Those refused together must not return together.
            return min(error.retry_after, LONGEST_WAIT_SECONDS) * random.uniform(1, 2)
        return 2.0 ** (tries - 1) if self.after_any_outage and is_outage(error) else None


NEVER = Retries(0)
WHEN_ASKED = Retries(3)
FOR_A_PART = Retries(5, after_any_outage=True)


def is_outage(error: ReidloopError) -> bool:
    """The service, or a proxy before it, is away or busy, and may come back."""
    if isinstance(error, ApiError):
        return error.status in (429, 502, 503, 504)
    return isinstance(error, UnreachableError)

"""A limit on each key's requests, counted in this process."""

import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from reidloop_api.problems import RateLimitedError
from reidloop_services.access.roles import Caller


class RateLimit:
    """Asked as soon as the caller is known, so that a refusal costs no body and no audit entry."""

    def __init__(self, per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(per_minute)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def admit(self, caller: Caller) -> Caller:
        if not self._limit.amount or self._limiter.hit(self._limit, str(caller.key_id)):
            return caller
        window = self._limiter.get_window_stats(self._limit, str(caller.key_id))
        wait = max(1, math.ceil(window.reset_time - time.time()))
        raise RateLimitedError(
            f"This key has passed its limit of {self._limit.amount:,} requests a minute. "
            f"Wait {wait} seconds, or raise REIDLOOP_REQUESTS_PER_MINUTE.",
            wait,
        )

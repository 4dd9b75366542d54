"""A limit on each key's requests, counted in this process."""

import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.types import ASGIApp, Receive, Scope, Send

from reidloop_api.problems import problem


class LimitRate:
    """Middleware, so that a refusal costs no body and no audit entry."""

    def __init__(self, app: ASGIApp, per_minute: int) -> None:
        self.app, self.limit = app, RateLimitItemPerMinute(per_minute)
        self.limiter = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = scope.get("state", {}).get("caller")
        if not (caller and self.limit.amount) or self.limiter.hit(self.limit, str(caller.key_id)):
            await self.app(scope, receive, send)
            return
        window = self.limiter.get_window_stats(self.limit, str(caller.key_id))
        wait = max(1, math.ceil(window.reset_time - time.time()))
        detail = (
            f"This key has passed its limit of {self.limit.amount:,} requests a minute. "
            f"Wait {wait} seconds, or raise REIDLOOP_REQUESTS_PER_MINUTE."
        )
        await problem(429, "rate_limited", detail, {"Retry-After": str(wait)})(scope, receive, send)

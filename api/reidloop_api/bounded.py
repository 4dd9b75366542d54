"""The route that every request takes: it needs a place, before its body is read."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response, params

from reidloop_api.archives import STREAMS
from reidloop_api.bodies import PLAIN, WITH_IMAGES
from reidloop_api.guard import GuardedRoute
from reidloop_services.access import roles
from reidloop_services.access.roles import Action, Effect
from reidloop_services.core.timeouts import Budget, current_budget

EMPTYING = (roles.ERASE, roles.SET_GALLERY)  # one statement may change millions of rows


class BoundedRoute(GuardedRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler, action = super().get_route_handler(), self.endpoint.__dict__["action"]
        has_images = self.body_field is not None and isinstance(self.body_field.field_info, params.File)
        kind = self._kind(action)

        async def bounded(request: Request) -> Response:
            state = request.app.state
            if action in EMPTYING:
                current_budget().statement_seconds = Budget().statement_seconds
            admission = state.admission
            async with admission.place_with_images(action.name) if has_images else admission.place(kind):
                if self.body_field is None:
                    return await handler(request)
                with state.bodies.limited(request, WITH_IMAGES if has_images else PLAIN) as limited:
                    return await handler(limited)

        return bounded

    def _kind(self, action: Action) -> str:
        if any(one.call in STREAMS for one in self.dependant.dependencies):
            return "upload"
        if action == roles.READ_METRICS:
            return "monitoring"
        return "changing" if action.effect is Effect.CHANGES else "reading"

"""The events that a webhook would be sent, for tests with no worker."""

import json

from sqlalchemy import select

from reidloop_services.webhooks.service import new_secret
from reidloop_services.webhooks.tables import Delivery, Webhook


def listen_for(context, *events):
    """Gives a function that lists the type and the data of each so far."""
    with context.db.write() as session:
        session.add(Webhook(url="https://receiver.invalid", events=[*events], secret=new_secret()))

    def heard():
        with context.db.read() as session:
            deliveries = session.scalars(select(Delivery).order_by(Delivery.id))
            return [(one.event, json.loads(one.body)["data"]) for one in deliveries]

    return heard

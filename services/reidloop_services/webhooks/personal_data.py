from reidloop_services.declaration import PersonalData
from reidloop_services.webhooks.deliveries import expire_deliveries
from reidloop_services.webhooks.tables import Delivery, Webhook


class Webhooks(PersonalData):
    """They hold nothing about anyone. With no secret, a restored copy cannot speak for the original."""

    backed_up = (Webhook,)
    left_out = (Delivery, Webhook.secret, Webhook.earlier_secret)
    expiries = (expire_deliveries,)

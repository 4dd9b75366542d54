"""The Celery app. A message is a stage's id and nothing else."""

import ssl

from celery import Celery
from kombu import Queue
from kombu.exceptions import OperationalError
from sqlalchemy import text

from reidloop_services.core.db.database import WAIT_SECONDS
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.kinds import QUEUES

TASK = "reidloop.run_stage"


class Broker:
    def __init__(self, settings: Settings) -> None:
        if settings.broker_url:
            url = settings.broker_url.get_secret_value()
        else:
            url = f"sqla+sqlite:///{settings.make_home() / 'broker.db'}"
        self.is_sqlite = url.startswith("sqla+sqlite")
        # By default SQLite waits 5 s for its lock, and a send waits for ever on a Redis that has vanished.
        timeouts = (
            {"connect_args": {"timeout": WAIT_SECONDS}}
            if self.is_sqlite
            else {"socket_connect_timeout": 3, "socket_timeout": 5, "socket_keepalive": True}
        )
        self.app = Celery("reidloop", set_as_current=False)
        self.app.conf.update(
            broker_url=url,
            # Another program's CELERY_BROKER_URL would win over `broker_url`, but not over these.
            broker_read_url=url,
            broker_write_url=url,
            # Left to itself, kombu checks no certificate. Options in the URL win over this.
            broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if url.startswith("rediss://") else False,
            task_queues=[Queue(name, routing_key=name) for name in QUEUES],
            task_default_queue="control",
            task_ignore_result=True,
            # Leases redeliver. With late acks Redis would run a long, healthy stage several times at once.
            task_acks_late=False,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=not self.is_sqlite,  # a busy worker leaves messages to idle ones
            worker_enable_remote_control=False,
            worker_redirect_stdouts=False,
            worker_hijack_root_logger=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={"max_retries": 0, **timeouts},
        )
        if self.is_sqlite:
            # As an option it would be passed on to SQLAlchemy, which refuses it. The default is 1 s.
            from kombu.transport.sqlalchemy import Transport

            Transport.polling_interval = 0.2

    def send(self, queue: str, stage_id: int) -> None:
        self.app.send_task(TASK, [stage_id], queue=queue)

    def ping(self) -> None:
        """It also creates the queues, which consumers that start together would race to do on SQLite."""
        with self.app.connection_for_write() as connection:
            for queue in self.app.conf.task_queues:
                queue(connection.default_channel).declare()

    def outage(self) -> str | None:
        """Why Redis does not answer, if it does not. A refusal that waiting cannot mend is raised."""
        from redis import exceptions as errors  # An embedded installation never loads it.

        refusals = (errors.AuthenticationError, errors.NoPermissionError, ssl.SSLCertVerificationError)
        try:
            self.ping()
        except (OperationalError, errors.ConnectionError, errors.TimeoutError) as error:
            cause: BaseException | None = error
            while cause:
                if isinstance(cause, refusals) or "DB index" in str(cause):
                    raise
                cause = cause.__cause__ or cause.__context__
            return str(error)
        return None

    def drop_delivered(self) -> None:
        """The SQLite transport only hides the messages that it has delivered."""
        if self.is_sqlite:
            with self.app.connection_for_write() as connection:
                session = connection.default_channel.session
                session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
                session.commit()
                session.close()

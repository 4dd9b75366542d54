"""Seeing jobs through while the deck's faults hit them, and checking after each."""

import time
from collections import Counter

from sqlalchemy import select

from reidloop_services.jobs.scheduler import held_stage
from reidloop_services.jobs.tables import ACTIVE, Job
from tests.faults import invariants, journal
from tests.faults.faults import KINDS
from tests.faults.pauses import PATIENCE_SECONDS
from tests.faults.user import Record, User
from tests.support.deployment import is_alive, wipe
from tests.support.graphs import stock_graph

POLL_SECONDS = 0.5
SWEEPER_SECONDS = 60  # twenty searches for orphans, where two should do


class Run:
    def __init__(self, installation, deck, random):
        self.installation, self.deck, self.random = installation, deck, random
        self.context, self.pauses = installation.context, installation.pauses
        self.user = User([api.url for api in installation.apis], self.complain)
        self.hits, self.misses, self.violations = Counter(), Counter(), []
        self._began = self._last_fault_at = time.monotonic()
        self._retried_at, self.slowest = {}, {}

    def say(self, line):
        print(f"{time.monotonic() - self._began:6.0f} s  {line}", flush=True)

    def complain(self, violation):
        if violation not in self.violations:
            self.violations.append(violation)
            self.say(f"VIOLATION: {violation}")

    def start_afresh(self):
        wipe(self.context)
        stock_graph(self.context)
        journal.clear(self.context.db)
        self.user.record = Record()
        self.user.make_galleries()

    def expect_503(self, method, path, **request):
        """Of an API that is up, if any is."""
        for url in self.user.urls:
            if (response := self.user.send(url, method, path, **request)) is not None:
                if response.status_code != 503:
                    self.complain(f"{method} {path} gave {response.status_code} in an outage")
                return

    def settle(self):
        """Until every job has ended."""
        heard_at = polled_at = time.monotonic()
        while True:
            if pause := self.pauses.next(POLL_SECONDS):
                self._meet(pause)
                heard_at = time.monotonic()
            if not pause or time.monotonic() - polled_at > 4 * POLL_SECONDS:
                self.installation.revive()
                if not (active := self._keep_jobs_going()):
                    return
                polled_at = time.monotonic()
                assert polled_at - heard_at < PATIENCE_SECONDS, f"nothing works on the jobs {active}"

    def check_at_rest(self):
        """The traffic must have stopped."""
        self.settle()
        self._check(*invariants.ALWAYS, *invariants.ONCE_JOBS_END)
        calm_since = time.monotonic()
        while (due := self._sweepers_work()) and time.monotonic() - calm_since < SWEEPER_SECONDS:
            self.settle()  # the sweeper starts jobs of its own
            calm_since = max(calm_since, self._last_fault_at)
        for violation in due:
            self.complain(violation)
        self._check(*invariants.ALWAYS, *invariants.ONCE_SWEPT)
        for api in self.installation.apis:
            api.wait_until_ready()
        for violation in invariants.searches_find_every_item(self.context, self.user):
            self.complain(violation)

    def _sweepers_work(self):
        undelivered = ["a message is never delivered"] if self.installation.waiting_messages() else []
        return undelivered + self._violations(invariants.SWEEPERS_WORK)

    def _violations(self, checks):
        return [violation for check in checks for violation in check(self.context, self.user.record)]

    def _check(self, *checks):
        for violation in self._violations(checks):
            self.complain(violation)

    def _meet(self, pause):
        card = self.deck.draw(pause)
        if card is None or not self._is_at_work(pause):
            pause.release()
            return
        hit = KINDS[card.kind].inflict(self, pause)
        pause.release()
        self._last_fault_at = time.monotonic()
        self.installation.revive()
        (self.hits if hit else self.misses)[card.kind, card.stage] += 1
        self.say(f"{self.hits.total() if hit else 'missed'}: {card.kind} at {card.stage}, {card.moment}")
        if hit:
            self.deck.hit(card, pause)
        else:
            self.deck.miss(card)
        self._check(*invariants.ALWAYS)
        assert self.pauses.fencing or not self.violations, self.violations[0]

    def _is_at_work(self, pause):
        with self.context.db.read() as session:
            return is_alive(pause.child) and (pause.moment == "ended" or held_stage(session, pause.lease))

    def _keep_jobs_going(self):
        """Retry, as an operator would, those that faults have stopped. Gives those that have not ended."""
        record = self.user.record
        with self.context.db.read() as session:
            unfinished = select(Job).where(Job.state != "succeeded", Job.id.not_in(record.abandoned))
            jobs = session.scalars(unfinished).all()
        for job in (job for job in jobs if job.state not in ACTIVE):
            stopped_by_faults = job.state == "cancelled" or job.error["code"] == "attempts_exhausted"
            if not stopped_by_faults or self._retried_at.get(job.id, 0) > self._last_fault_at:
                self.complain(f"the {job.kind} job {job.id} failed: {job.error}")
                record.abandoned.add(job.id)
            else:
                self._retried_at[job.id] = time.monotonic()
                self.user.retry(job.id)
        return [job.id for job in jobs]

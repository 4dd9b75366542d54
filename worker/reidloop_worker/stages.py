"""Running one attempt, in the supervisor's child process."""

import multiprocessing
import os
import signal
import threading
from functools import partial
from multiprocessing.process import BaseProcess

import structlog

from reidloop_engine.errors import EngineError, GpuFullError, HubOutageError
from reidloop_engine.gpu import examine_gpu
from reidloop_services.core.context import Context
from reidloop_services.core.errors import ServiceError
from reidloop_services.core.logs import configure_logging
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, LeaseLostError, StoppedError
from reidloop_services.jobs.scheduler import Lease
from reidloop_services.ops.job_control import KINDS, kind_of

FULL_GPU_SECONDS = 3600  # that a stage waits, before its attempts count


def modules_for(queue: str) -> list[str]:
    steps = (step for kind in KINDS for step in kind.steps if step.queue == queue and step.preloaded)
    return [__name__, *(step.code.partition(":")[0] for step in steps)]


def run_attempt(settings: Settings, lease: Lease) -> None:
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_exit_with, args=[supervisor], daemon=True).start()
    configure_logging(settings)
    structlog.contextvars.bind_contextvars(job_id=lease.job_id, stage=lease.stage, attempt=lease.attempt)
    context = Context.open(settings, send=lambda queue, stage_id: None)  # the supervisor dispatches
    try:
        attempt = Attempt(context, lease)
        if supervisor and attempt.stage.queue != "control":
            os.nice(settings.update_niceness)  # search goes first; the supervisor renews at full priority
        signal.signal(signal.SIGTERM, partial(_stop, attempt))
        if settings.require_gpu and attempt.stage.queue == "gpu":
            _require_gpu_still()
        kind_of(attempt.job).step(lease.stage).run(attempt)
    except StoppedError:
        scheduler.hand_back(context, lease)
    except LeaseLostError:
        pass
    except MissingObjectError as error:  # an input was deleted meanwhile; the next attempt does without
        scheduler.report_crash(context, lease, str(error))
    except HubOutageError as error:
        structlog.get_logger().warning("model hub does not answer", cause=str(error))
        scheduler.report_outage(context, lease, error.code, str(error), settings.hub_retry_seconds)
    except GpuFullError as error:
        structlog.get_logger().warning("the GPU is full, so the stage waits")
        scheduler.report_outage(context, lease, error.code, str(error), FULL_GPU_SECONDS)
    except (EngineError, ServiceError) as error:
        structlog.get_logger().warning("stage failed", code=error.code)  # the message may name a person
        scheduler.report_failure(context, lease, error.code, str(error))
    except Exception as error:
        structlog.get_logger().exception("stage crashed")
        scheduler.report_crash(context, lease, f"it raised {type(error).__name__}: {str(error)[:500]}")


def _require_gpu_still() -> None:
    """A card can go away under a running worker. That counts as a crash, so another worker may try."""
    if fault := examine_gpu().explanation:
        raise RuntimeError(f"REIDLOOP_REQUIRE_GPU is set, but the GPU is lost. {fault}")


def _stop(attempt: Attempt, number: int, _frame: object) -> None:
    attempt.asked_to_stop = True
    if not attempt.saves_before_stopping:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _exit_with(supervisor: BaseProcess) -> None:
    supervisor.join()
    os._exit(1)

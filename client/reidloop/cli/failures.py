"""How the command reports an error: a line for people and, with --json, an object for programs."""

import json

import typer

from reidloop.cli.output import say
from reidloop.errors import ApiError, ReidloopError, UnreachableError

KEY_HINT = "Set REIDLOOP_API_KEY or, for a service on this machine, REIDLOOP_HOME to its home folder."


class CommandError(ReidloopError):
    def __init__(self, code: str, detail: str, job_id: str | None = None) -> None:
        super().__init__(detail)
        self.code, self.job_id = code, job_id


def code_of(error: Exception) -> str:
    match error:
        case ApiError() | CommandError():
            return error.code
        case UnreachableError():
            return "unreachable"
        case TimeoutError():
            return "timeout"
        case OSError():
            return "file_error"
        case typer.Abort():
            return "aborted"
    return "invalid_usage"


def report(error: Exception, as_json: bool) -> None:
    detail = error.format_message() if isinstance(error, typer.TyperException) else str(error) or "Aborted."
    cause = error.__cause__ if isinstance(error, CommandError) else error
    status = cause.status if isinstance(cause, ApiError) else None
    say(f"Error: {detail}", "red", aside=True)
    if status == 401:
        say(KEY_HINT, aside=True)
    if as_json:
        job_id = error.job_id if isinstance(error, CommandError) else None
        fields = {"code": code_of(error), "detail": detail, "status": status, "job_id": job_id}
        print(json.dumps(fields, indent=2))

"""Errors that become problem documents. A `code` is stable; the message names the cause and the remedy."""


class ServiceError(Exception):
    status = 500

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class NotFoundError(ServiceError):
    status = 404


class ConflictError(ServiceError):
    status = 409


class TooLargeError(ServiceError):
    status = 413


class InvalidError(ServiceError):
    status = 422


class UnavailableError(ServiceError):
    status = 503

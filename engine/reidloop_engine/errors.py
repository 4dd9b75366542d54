"""Failures that the user can mend. Each message names the cause and the remedy."""


class EngineError(Exception):
    code = "engine_error"


class RecipeError(EngineError):
    code = "invalid_recipe"


class DataError(EngineError):
    code = "unusable_data"


class ImageError(DataError):
    code = "unreadable_image"


class WeightsError(EngineError):
    code = "unusable_weights"


class HubOutageError(WeightsError):
    """The same download may succeed later."""


class DeviceMemoryError(EngineError):
    code = "out_of_device_memory"


class GpuFullError(EngineError):
    """Other programs hold the card's memory, so the same work may succeed later."""

    code = "gpu_full"


class DivergedError(EngineError):
    code = "training_diverged"

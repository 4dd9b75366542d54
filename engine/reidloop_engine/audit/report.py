"""What an audit finds. It holds figures over many people, and nothing about any one."""

from dataclasses import dataclass

AUDIT_FORMAT = 1
COPY_SSIM = 0.8
# Stored audits tell only by this note that they leave images out, so its words must not change.
CARRIED_OVER = "images come from earlier footage, which is gone. These figures omit them."


@dataclass(frozen=True)
class Resemblance:
    """To the nearest photograph of the same person; medians, unless named."""

    ssim: float
    highest_ssim: float
    head_ssim: float
    perceptual_distance: float
    head_perceptual_distance: float


@dataclass(frozen=True)
class Copying:
    copies: int  # images over COPY_SSIM once mirroring, shifts, noise and contrast are undone
    highest_likeness: float  # by that measure
    memory: Resemblance
    photographs: Resemblance | None  # between photographs, where someone has two


@dataclass(frozen=True)
class Linkage:
    """How often, in percent, the photograph nearest a memory image is of one given source of it."""

    model: float
    pretrained: float
    chance: float
    people: int


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # a 95% interval, from resampling the people
    high: float


@dataclass(frozen=True)
class Attack:
    auc: Estimate  # 0.5 is chance
    true_positives: Estimate | None  # in percent, at 1% false positives


@dataclass(frozen=True)
class Membership:
    """Telling photographs that went into the memory from withheld ones of the same people."""

    members: int
    withheld: int
    by_pixels: Attack | None  # None is "not measurable"
    by_embedding: Attack | None
    by_regression: Attack | None = None  # None from releases without this attack too


@dataclass(frozen=True)
class Presence:
    """Telling the people who went in from the site's others."""

    members: int
    others: int
    auc: Estimate | None  # None is "not measurable"


@dataclass(frozen=True)
class Audit:
    ceiling: float | None
    flagged: bool  # whether any image is a copy
    images: int
    people_left_out: int
    copying: Copying | None  # these three are None where no image was stored
    linkage: Linkage | None
    membership: Membership | None
    notes: list[str]
    format: int = AUDIT_FORMAT
    presence: Presence | None = None  # None where no image was stored, and from releases without this test
    weights: Presence | None = None  # who was trained on, by the model alone; None where it was not tried
    people_per_image: int = 1  # the fewest who went into any one

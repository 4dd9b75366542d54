"""An audit's figures in words, each with what it means and which way is safer."""

from dataclasses import dataclass

from reidloop_engine.audit.report import COPY_SSIM, Attack, Copying, Estimate, Linkage, Membership, Presence

NOT_MEASURABLE = "Not measurable"
RANGE = "The range in brackets is a 95% interval."
DOWN_TO_GUESSING = "Lower is safer: 0.5 is guessing, and 1 is certainty."


@dataclass(frozen=True)
class PrivacyFigure:
    name: str
    value: str
    meaning: str
    direction: str


def copying_figures(
    copying: Copying, images: int, ceiling: float | None, people_per_image: int
) -> list[PrivacyFigure]:
    photograph = "photograph of " + ("its person" if people_per_image == 1 else "anyone in its group")
    allowed = (
        "The recipe sets no ceiling." if ceiling is None else f"The recipe allows {ceiling:.2f} at most."
    )
    real = copying.photographs
    return [
        PrivacyFigure(
            "Near copies",
            f"{copying.copies} of {images}",
            f"A new image counts if its likeness to a {photograph} is above {COPY_SSIM:.2f}.",
            "Lower is safer, and one is too many.",
        ),
        PrivacyFigure(
            "Highest likeness",
            f"{copying.highest_likeness:.2f}",
            f"The nearest that any image comes to a {photograph}, even when mirrored, shifted or "
            "cleaned of noise. Likeness is structural similarity (SSIM): 0 is unrelated, and 1 is identical.",
            f"Lower is safer. {allowed}",
        ),
        PrivacyFigure(
            "Typical likeness",
            f"{copying.memory.ssim:.2f}",
            f"The median likeness of an image to the nearest {photograph}.",
            "Lower is safer." + (f" Two photographs of one person have {real.ssim:.2f}." if real else ""),
        ),
        PrivacyFigure(
            "Typical likeness of the head",
            f"{copying.memory.head_ssim:.2f}",
            f"The median likeness of an image's blurred head to the sharp head in a {photograph}.",
            "Lower is safer."
            + (f" Two photographs of one person have {real.head_ssim:.2f}." if real else ""),
        ),
    ]


def linkage_figures(linkage: Linkage, people_per_image: int) -> list[PrivacyFigure]:
    whom = "an image's own person" if people_per_image == 1 else "one given person of an image's group"
    direction = f"Lower is safer. Guessing gives {linkage.chance:.1f}%."
    return [
        PrivacyFigure(
            "Matched with this installation's model",
            f"{linkage.model:.1f}%",
            f"How often the model picks {whom} from photographs of {linkage.people} people.",
            direction,
        ),
        PrivacyFigure(
            "Matched with a public network",
            f"{linkage.pretrained:.1f}%",
            "How often a network that anyone can download, and that never saw this site, picks that person.",
            direction,
        ),
    ]


def membership_figures(membership: Membership, presence: Presence | None) -> list[PrivacyFigure]:
    ways = [("pixels", membership.by_pixels), ("the model", membership.by_embedding)]
    ways += [("unmixing", membership.by_regression)] if membership.by_regression else []
    return [_person(presence), *(figure for way, attack in ways for figure in _photograph(way, attack))]


def weights_figure(weights: Presence | None) -> PrivacyFigure:
    meaning = (
        "The chance (AUC) that the model finds two photographs of someone it was trained on more alike than "
        "two of someone who was held out. This needs no memory, so it holds for an exported model too."
    )
    if weights is None:
        value, more = "Not measured", "The update had no held-out people, or its release had no such test."
    else:
        value = _estimate(weights.auc, "{:.2f}")
        more = f"The test had {weights.members} people who were trained on and {weights.others} who were not."
        more += f" {RANGE}" if weights.auc else " That is too few."
    return PrivacyFigure("Whether a person was trained on", value, f"{meaning} {more}", DOWN_TO_GUESSING)


def _person(presence: Presence | None) -> PrivacyFigure:
    meaning = (
        "The chance (AUC) that a person who is in the memory looks more like it than one who is not, "
        "by photographs that did not go in."
    )
    if presence is None:
        value, more = "Not measured", "The release that made this memory had no such test."
    else:
        value = _estimate(presence.auc, "{:.2f}")
        more = f"The test had {presence.members} people in the memory and {presence.others} outside it."
        more += f" {RANGE}" if presence.auc else " That is too few."
    return PrivacyFigure("Whether a person went in", value, f"{meaning} {more}", DOWN_TO_GUESSING)


def _photograph(way: str, attack: Attack | None) -> list[PrivacyFigure]:
    def explained(meaning: str, estimate: Estimate | None) -> str:
        return f"{meaning} {RANGE if estimate else 'The site had too few photographs for this test.'}"

    area, found = (attack.auc, attack.true_positives) if attack else (None, None)
    return [
        PrivacyFigure(
            f"Whether a photograph went in, by {way}",
            _estimate(area, "{:.2f}"),
            explained(
                "The chance (AUC) that a photograph that went in looks more like the memory than one of "
                "the same people that was held back.",
                area,
            ),
            DOWN_TO_GUESSING,
        ),
        PrivacyFigure(
            f"Photographs picked out, by {way}",
            _estimate(found, "{:.1f}%"),
            explained(
                "The share of the photographs that went in that are picked out, when only 1 in 100 of "
                "the others may be picked by mistake.",
                found,
            ),
            "Lower is safer. Guessing gives 1%.",
        ),
    ]


def _estimate(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return NOT_MEASURABLE
    value, low, high = map(form.format, (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"

"""An audit in words: what each figure means, and the three plain answers that follow from them."""

from dataclasses import dataclass
from typing import Literal, get_args

from reidloop_engine.audit.report import (
    CARRIED_OVER,
    COPY_SSIM,
    Attack,
    Audit,
    Copying,
    Estimate,
    Linkage,
    Membership,
    Presence,
)

NOT_MEASURABLE = "Not measurable"
RANGE = "The range in brackets is a 95% interval."
DOWN_TO_GUESSING = "Lower is safer: 0.5 is guessing, and 1 is certainty."

Risk = Literal["low", "unknown", "moderate", "high"]  # from best to worst

LOOKS = "Does an image look like a photograph?"
TIED = "Can an image be tied to a person?"
FILMED = "Can someone tell who was filmed?"
NOT_MEASURED = "Not measured"
HEADLINES: dict[Risk, str] = {
    "low": "Low risk: these tests learned little about the people who were filmed",
    "unknown": "Unknown risk: not everything was measured",
    "moderate": "Moderate risk: what is kept reveals something about the people who were filmed",
    "high": "High risk: what is kept reveals much about the people who were filmed",
}

# Up to the first of each pair the risk is low, and from the second it is high.
LINKED_PERCENT = (20.0, 50.0)
AUC = (0.6, 0.8)
FOUND_PERCENT = (3.0, 10.0)
FEWEST_TO_CLEAR = 20  # people; among fewer, a low rate of linkage shows nothing
UNSURE_AUC = 0.7  # an interval that reaches past it clears nothing


# An audit's figures in words, each with what it means and which way is safer.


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


# An audit as three plain answers. They follow from the stored figures, so any release's audit has them.


@dataclass(frozen=True)
class PrivacyFinding:
    question: str
    answer: str
    risk: Risk
    reason: str
    figures: list[PrivacyFigure]


@dataclass(frozen=True)
class PrivacySummary:
    risk: Risk  # the worst of the findings'
    headline: str
    findings: list[PrivacyFinding]


def summarise_audit(audit: Audit | None) -> PrivacySummary:
    if audit and audit.copying and audit.linkage and audit.membership:
        findings = [_looks(audit), _tied(audit), _filmed(audit)]
    else:
        reason = "The update made no new image to measure." if audit else "This memory was never measured."
        findings = [_unknown(question, reason, []) for question in (LOOKS, TIED, FILMED)]
    risk = worst(*(finding.risk for finding in findings))
    return PrivacySummary(risk, HEADLINES[risk], findings)


def worst(*risks: Risk) -> Risk:
    return max(risks, key=get_args(Risk).index)


def _graded(value: float, limits: tuple[float, float]) -> Risk:
    return "low" if value <= limits[0] else "high" if value >= limits[1] else "moderate"


def _unknown(question: str, reason: str, figures: list[PrivacyFigure]) -> PrivacyFinding:
    return PrivacyFinding(question, NOT_MEASURED, "unknown", reason, figures)


def _cleared(
    question: str, answer: str, reason: str, figures: list[PrivacyFigure], audit: Audit
) -> PrivacyFinding:
    """Good figures for the new images say nothing of those that were carried over."""
    if any(CARRIED_OVER in note for note in audit.notes):
        return _unknown(question, f"{reason} Images from earlier footage were not measured.", figures)
    return PrivacyFinding(question, answer, "low", reason, figures)


def _looks(audit: Audit) -> PrivacyFinding:
    assert audit.copying
    figures = copying_figures(audit.copying, audit.images, audit.ceiling, audit.people_per_image)
    if copies := audit.copying.copies:
        reason = f"{copies} of the {audit.images} images are near copies of a real photograph."
        return PrivacyFinding(LOOKS, "Yes", "high", reason, figures)
    caveat = ", though clothes may still be recognised" if audit.people_per_image == 1 else ""
    none = f"is a near copy of a photograph{caveat}."
    if audit.ceiling is not None and audit.ceiling <= COPY_SSIM:  # carried images passed it too
        return PrivacyFinding(LOOKS, "No", "low", f"No image {none}", figures)
    return _cleared(LOOKS, "No", f"No new image {none}", figures, audit)


def _tied(audit: Audit) -> PrivacyFinding:
    assert audit.linkage
    linkage, figures = audit.linkage, linkage_figures(audit.linkage, audit.people_per_image)
    rate = max(linkage.model, linkage.pretrained)
    risk = _graded(rate, LINKED_PERCENT)
    if linkage.people < FEWEST_TO_CLEAR and (risk != "high" or rate < 2 * linkage.chance):
        reason = f"It takes {FEWEST_TO_CLEAR} people to tell a match from luck, and it had {linkage.people}."
        return _unknown(TIED, reason, figures)
    reason = (
        f"Whoever holds photographs of {linkage.people} of its people can match {rate:.1f}% of their images "
        f"to the right one. Guessing would match {linkage.chance:.1f}%."
    )
    if risk == "low":
        return _cleared(TIED, "Rarely", reason, figures, audit)
    return PrivacyFinding(TIED, "Yes" if risk == "high" else "Sometimes", risk, reason, figures)


def _filmed(audit: Audit) -> PrivacyFinding:
    assert audit.membership
    membership = audit.membership
    figures = [*membership_figures(membership, audit.presence), weights_figure(audit.weights)]
    attacks = [
        one for one in (membership.by_pixels, membership.by_embedding, membership.by_regression) if one
    ]
    areas, found = [one.auc for one in attacks], [one.true_positives for one in attacks if one.true_positives]
    person, trained = (one.auc if one else None for one in (audit.presence, audit.weights))

    of_person: Risk = _graded(person.value, AUC) if person else "unknown"
    of_weights: Risk = _graded(trained.value, AUC) if trained else "unknown"
    of_photograph = worst(
        "low" if found and membership.by_regression else "unknown",
        *(_graded(one.value, AUC) for one in areas),
        *(_graded(one.value, FOUND_PERCENT) for one in found),
    )
    can: dict[Risk, str] = {"low": "can hardly", "moderate": "can sometimes", "high": "can often"}
    reason = " ".join(
        f"Whoever holds {held} {can[risk]} tell that {what}."
        if risk in can
        else f"Whether {held} can show that {what} is not known."
        for risk, held, what in (
            (of_person, "other photographs of a person", "the person is in the memory"),
            (of_photograph, "a photograph from the footage", "it went into the memory"),
            (of_weights, "the model and photographs from the footage", "a person was trained on"),
        )
    )
    if (risk := worst(of_person, of_photograph, of_weights)) in ("moderate", "high"):
        return PrivacyFinding(FILMED, "Yes" if risk == "high" else "Sometimes", risk, reason, figures)
    if risk == "unknown":
        return _unknown(FILMED, reason, figures)
    if any(one.high > UNSURE_AUC for one in (person, trained, *areas) if one):
        return _unknown(FILMED, "The tests found little, but had too few people to rule it out.", figures)
    return _cleared(FILMED, "Hardly", reason, figures, audit)

"""How a memory's privacy audit looks in a terminal."""

from typing import Any

from reidloop.cli.output import say, table
from reidloop.types import Privacy

RESEMBLANCE = {
    "ssim": "SSIM",
    "highest_ssim": "highest SSIM",
    "head_ssim": "head SSIM",
    "perceptual_distance": "distance",
    "head_perceptual_distance": "head distance",
}


def show_privacy_note(privacy: Privacy) -> None:
    say(privacy["note"], "" if privacy["audit"] and not privacy["audit"]["flagged"] else "yellow")


def show_privacy(privacy: Privacy) -> None:
    audit = privacy["audit"]
    if audit and audit["copying"]:
        rows = (
            [name, *(f"{figures[key]:.2f}" for key in RESEMBLANCE)]
            for name, kind in (("memory image", "memory"), ("photograph", "photographs"))
            if (figures := audit["copying"][kind])
        )
        table(["nearest photograph to a", *RESEMBLANCE.values()], rows)
        linkage, membership = audit["linkage"], audit["membership"]
        say(
            f"Among {linkage['people']} people, a memory image finds its own {linkage['model']}% of the time "
            f"with this model, {linkage['pretrained']}% with a pretrained network, and {linkage['chance']}% "
            "by chance."
        )
        attacks = ([name, *_attack(membership[f"by_{name}"])] for name in ("pixels", "embedding"))
        table(["membership by", "AUC", "% found at 1% false positives"], attacks)
    show_privacy_note(privacy)


def _attack(attack: dict[str, Any] | None) -> list[str]:
    estimates = [attack and attack[figure] for figure in ("auc", "true_positives")]
    return [
        f"{one['value']:.2f} ({one['low']:.2f} to {one['high']:.2f})" if one else "not measurable"
        for one in estimates
    ]

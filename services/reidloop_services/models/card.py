"""The model card, which says what whoever receives an exported network needs to know of it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import select

from reidloop_engine.audit.report import Estimate
from reidloop_engine.recipes.backbones import backbone_named
from reidloop_services.core.context import Context
from reidloop_services.models.schemas import GateDecision, ModelView
from reidloop_services.models.service import get_model
from reidloop_services.models.tables import STARTER, Version, VersionDomain
from reidloop_services.sites.tables import Memory

FORMAT = 1
LABEL_FREE = (
    "A label-free score is no mAP. It comes from held-out tracks that nobody labelled, and cannot show that "
    "people are recognised from one camera to another."
)
NOT_UNLEARNED = "The weights hold no row for any person, but an erasure does not unlearn them."
UNCALIBRATED = "The threshold was set on the sites that have a score. It may be too loose on the others."
OF_THE_STARTER = (
    "It is the starter. Meta pretrained its backbone, DINOv2, on photographs from the web, which include "
    "real people. reidloop then trained it on drawn people alone.",
    "It has seen no site, and no image from your cameras. An update on your own footage should beat it.",
    "Its threshold was set on drawn people, so it is only a guess for real ones.",
)


# What a version's weights show of who was trained on, as each site's audit measured it.


class Exposure(BaseModel):
    domain: str
    measured_on_version: int | None = Field(
        description="The one that learned the site, while its footage was there"
    )
    auc: Estimate | None = Field(
        description="Of telling trained people from held-out ones. Null if not measured"
    )

    def __str__(self) -> str:
        if self.auc is None:
            return f"Whether the weights show who was trained on at {self.domain} was not measured."
        return (
            f"Given photographs from the footage of {self.domain}, version {self.measured_on_version} "
            f"tells who was trained on with an AUC of {self.auc.value:.2f} "
            f"({self.auc.low:.2f} to {self.auc.high:.2f}), where 0.5 is guessing and 1 is certainty."
        )


def exposures_of(context: Context, number: int) -> list[Exposure]:
    audits = (
        select(VersionDomain.name, Version.version, Memory.audit["weights"])
        .select_from(VersionDomain)
        .outerjoin(Memory, Memory.id == VersionDomain.memory_id)
        .outerjoin(Version, Version.job_id == Memory.job_id)
        .where(VersionDomain.version == number)
    )
    with context.db.read() as session:
        rows = session.execute(audits.order_by(VersionDomain.position)).all()
    found = ((site, version, (weights or {}).get("auc")) for site, version, weights in rows)
    return [
        Exposure(domain=site, measured_on_version=version if auc else None, auc=auc)
        for site, version, auc in found
    ]


class Licence(BaseModel):
    covers: str
    licence: str | None = Field(description="An SPDX name")
    note: str | None = None


SITES_IMAGES = Licence(
    covers="The sites' images",
    licence=None,
    note="reidloop does not know their terms, which may bind weights trained on them.",
)


class ModelCard(ModelView):
    """The version, less what concerns only the installation that made it."""

    live: bool = Field(False, exclude=True)
    went_live_at: datetime | None = Field(None, exclude=True)
    gate: GateDecision = Field(GateDecision(passed=True, checks=[]), exclude=True)
    format: int
    usage: dict[str, str] = Field(description="What each export takes and gives")
    licences: list[Licence]
    limits: list[str]
    membership: list[Exposure] = Field([], description="Whether the weights show who was trained on")


def get_card(context: Context, number: int) -> ModelCard:
    model, exposures = get_model(context, number), exposures_of(context, number)
    network = model.recipe["network"]
    backbone = backbone_named(network["backbone"])
    size = f"{network['height']} high and {network['width']} wide"
    is_starter = number == STARTER
    is_brought = not (is_starter or model.domains)
    return ModelCard(
        **dict(model),
        format=FORMAT,
        usage={
            "onnx": "Input `images`: uint8 [batch, height, width, 3], upright RGB crops of one person each, "
            "of any size. Output `embeddings`: float32 unit vectors, whose inner product is the score.",
            "onnx-nchw": f"Input `images`: float32 [batch, 3, height, width], RGB stretched to {size}, "
            "divided by 255 and normalised with ImageNet's mean and deviation. Output as for `onnx`.",
            "onnx-int8": "Either ONNX file in 8 bits. Its vectors are comparable with the others'. "
            "The images of one batch share their rounding, so a vector depends slightly on its batch.",
            "safetensors": "reidloop_engine's `Embedder.from_bytes` loads it. It takes RGB from 0 to 1, "
            f"[batch, 3, height, width], resized with Pillow's bicubic filter to {size}. "
            "Scale `embedding` to unit length.",
        },
        licences=[
            Licence(covers=f"reidloop, which {'exported' if is_brought else 'trained'} it", licence="MIT"),
            Licence(
                covers=f"{backbone.name}, the pretrained backbone",
                licence=backbone.licence,
                note=backbone.terms,
            ),
            *([] if is_starter else [SITES_IMAGES]),
        ],
        membership=exposures,
        limits=[
            *(OF_THE_STARTER if is_starter else ()),
            "Vectors are comparable only with this version's.",
            "Scores are in percent, on this installation's evaluation sets. Other cameras may do far worse.",
            *([LABEL_FREE] if any(one.kind == "label-free" for one in model.metrics.values()) else []),
            "The threshold is a cosine for one pair of images, so false alarms grow with the gallery.",
            *(["The threshold rests on too few pairs to hold its rate."] if model.is_provisional else []),
            *([UNCALIBRATED] if any(one.map is None for one in model.metrics.values()) else []),
            "It goes mostly by clothes, and a match is no proof of identity.",
            *([] if is_starter else [NOT_UNLEARNED]),
            *map(str, exposures),
        ],
    )

"""timm's vision transformers, at the recipe's size and depth."""

from typing import cast

import timm
import torch
from timm.layers.attention import Attention
from timm.layers.layer_scale import LayerScale
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn
from torch.nn import functional

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.layers import Branch
from reidloop_engine.networks.tensor_file import Tensors, load_strictly
from reidloop_engine.recipes.backbones import backbone_named
from reidloop_engine.recipes.schema import NetworkRecipe

# From the names in the files of Hugging Face's transformers, as Meta publishes DINOv2, to timm's.
RENAMES = (
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.cls_token", "cls_token"),
    ("encoder.layer", "blocks"),
    ("attention.output.dense", "attn.proj"),
    ("layer_scale1.lambda1", "ls1.gamma"),
    ("layer_scale2.lambda1", "ls2.gamma"),
    ("layernorm", "norm"),
)


class BodyPooling(nn.Module):
    """Joins the class token to the means of the patches that show the head, the trunk and the legs.

    DINOv2's last blocks have learned to ignore colour, so an early block's patches are read too.
    Until it is trained, it gives the class token alone.
    """

    REGIONS = 3

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.finder = nn.Linear(dimension, 1 + self.REGIONS)  # The first is the background.
        self.projection = nn.Linear((1 + 2 * self.REGIONS) * dimension, dimension)
        for weights in self.parameters():
            nn.init.zeros_(weights)
        nn.init.eye_(self.projection.weight)

    def forward(self, early: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        """From two blocks' tokens [N, 1 + patches, D] to features [N, D]."""
        shares = self.finder(last[:, 1:]).softmax(2)[:, :, 1:].mT
        patches = torch.cat([functional.layer_norm(early, early.shape[2:]), last], 2)[:, 1:]
        # A region that is hidden fades out, where a true mean would be all noise.
        means = shares @ patches / (shares.sum(2, keepdim=True) + 0.5)
        features: torch.Tensor = self.projection(torch.cat([last[:, 0], means.flatten(1)], 1))
        return features


class Transformer(nn.Module):
    branches = (Branch(slice(None)),)

    def __init__(self, network: NetworkRecipe) -> None:
        super().__init__()
        self.record = backbone_named(network.backbone)
        self.dimension = self.record.dimension
        vit = timm.create_model(
            self.record.architecture,
            img_size=(network.height, network.width),
            depth=network.transformer_blocks,
            num_classes=0,
            weight_init="skip",
            use_naflex=False,
        )
        self.vit = cast(VisionTransformer, vit)
        for tokens in vit.parameters(recurse=False):  # timm left them as the memory was
            nn.init.zeros_(tokens)
        for layer in vit.modules():
            if isinstance(layer, LayerScale):  # at timm's 1e-5, random weights would pass on nothing
                nn.init.ones_(layer.gamma)
        self.pooling = BodyPooling(self.dimension) if network.pooling == "body" else None

    def blocks(self) -> list[nn.Module]:
        return list(self.vit.blocks)

    def head_parameters(self) -> list[nn.Parameter]:
        return []

    def load_pretrained(self, tensors: Tensors) -> None:
        """The positions are resampled once, to our grid."""
        vit, name = self.vit, self.record.name
        dropped = ("head.", *(f"blocks.{block}." for block in range(len(vit.blocks), self.record.blocks)))
        try:
            renamed = _in_timms_names(tensors) if "embeddings.cls_token" in tensors else dict(tensors)
            renamed["pos_embed"] = resample_abs_pos_embed(
                renamed["pos_embed"],
                list(cast(tuple[int, int], vit.patch_embed.grid_size)),
                num_prefix_tokens=0 if vit.no_embed_class else vit.num_prefix_tokens,
                antialias=False,
            )
        except KeyError as missing:
            raise WeightsError(f"The weights of {name} lack {missing}.") from None
        load_strictly(vit, {key: one for key, one in renamed.items() if not key.startswith(dropped)}, name)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(images)))
        blocks = self.vit.blocks
        if self.pooling is None:
            feature: torch.Tensor = self.vit.norm(
                _class_token_after(cast(Block, blocks[-1]), blocks[:-1](tokens))
            )
        else:
            early = blocks[: len(blocks) // 3](tokens)
            feature = self.pooling(early, self.vit.norm(blocks[len(blocks) // 3 :](early)))
        return feature.float()


def _in_timms_names(tensors: Tensors) -> Tensors:
    renamed = {}
    for name, tensor in tensors.items():
        for published, timms in RENAMES:
            name = name.replace(published, timms)
        renamed[name] = tensor
    del renamed["embeddings.mask_token"]
    for name in [name for name in renamed if ".query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed


def _class_token_after(block: Block, tokens: torch.Tensor) -> torch.Tensor:
    """Nothing reads the last block's other outputs, which would be three quarters of its work."""
    attention = cast(Attention, block.attn)
    heads = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
    queries, keys, values = heads.permute(2, 0, 3, 1, 4)
    shares = (attention.scale * queries[:, :, :1] @ keys.mT).softmax(-1)
    token = tokens[:, 0] + block.ls1(attention.proj((shares @ values).flatten(1)))
    result: torch.Tensor = token + block.ls2(block.mlp(block.norm2(token)))
    return result


def use_plain_attention(network: nn.Module) -> None:
    """The fused kernel has no second derivative, and is the slower one on a CPU."""
    for module in network.modules():
        if isinstance(module, Attention):
            module.fused_attn = False  # type: ignore[misc]

"""DINOv2-small on timm's transformer, whose attention can be switched to the plain kind."""

from typing import cast

import torch
from timm.layers.attention import Attention
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.branches import Branch
from reidloop_engine.networks.tensor_file import Tensors, load_strictly
from reidloop_engine.recipes.schema import VIT_BLOCKS, VIT_PATCH, NetworkRecipe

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


class Dinov2(nn.Module):
    dimension = 384
    branches = (Branch(slice(None)),)

    def __init__(self, network: NetworkRecipe) -> None:
        super().__init__()
        self.grid = [network.height // VIT_PATCH, network.width // VIT_PATCH]
        self.vit = VisionTransformer(
            img_size=(network.height, network.width),
            patch_size=VIT_PATCH,
            embed_dim=self.dimension,
            depth=network.transformer_blocks,
            num_heads=6,
            init_values=1.0,
            num_classes=0,
            weight_init="skip",
        )

    def blocks(self) -> list[nn.Module]:
        return list(self.vit.blocks)

    def head_parameters(self) -> list[nn.Parameter]:
        return []

    def load_pretrained(self, tensors: Tensors) -> None:
        """Take the weights as Meta publishes them, with the positions resampled once to our grid."""
        dropped = tuple(f"blocks.{block}." for block in range(len(self.vit.blocks), VIT_BLOCKS))
        renamed = {}
        for name, tensor in tensors.items():
            for published, ours in RENAMES:
                name = name.replace(published, ours)
            if not name.startswith(dropped):
                renamed[name] = tensor
        try:
            del renamed["embeddings.mask_token"]
            renamed["pos_embed"] = resample_abs_pos_embed(renamed["pos_embed"], self.grid, antialias=False)
            for block in range(len(self.vit.blocks)):
                for kind in ("weight", "bias"):
                    source = f"blocks.{block}.attention.attention"
                    parts = [renamed.pop(f"{source}.{part}.{kind}") for part in ("query", "key", "value")]
                    renamed[f"blocks.{block}.attn.qkv.{kind}"] = torch.cat(parts)
        except KeyError as missing:
            raise WeightsError(f"The weights of facebook/dinov2-small lack {missing}.") from None
        load_strictly(self.vit, renamed, "facebook/dinov2-small")

    def forward(self, images: torch.Tensor, patches: torch.Tensor | None = None) -> torch.Tensor:
        """The class token. `patches` [N, K] names the ones that each image keeps."""
        tokens = self.vit._pos_embed(self.vit.patch_embed(images))
        if patches is not None:
            kept = tokens[:, 1:].take_along_dim(patches[:, :, None], dim=1)
            tokens = torch.cat([tokens[:, :1], kept], dim=1)
        *earlier, last = self.vit.blocks
        for block in earlier:
            tokens = block(tokens)
        class_token: torch.Tensor = self.vit.norm(_class_token_after(cast(Block, last), tokens))
        return class_token.float()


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

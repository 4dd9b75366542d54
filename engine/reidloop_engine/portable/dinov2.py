"""`Transformer.forward` as ONNX operators."""

from typing import Any

import torch

from reidloop_engine.networks.transformer import Transformer
from reidloop_engine.portable.graph import Graph, Value
from reidloop_engine.portable.layers import apply


def class_token(graph: Graph, backbone: Transformer, images: Value) -> Value:
    vit: Any = backbone.vit  # timm types each of its parts as `Tensor | Module`
    maps = graph.op("Reshape", apply(graph, vit.patch_embed.proj, images), [0, 0, -1])
    patches = graph.op("Pad", graph.op("Transpose", maps, perm=[0, 2, 1]), [0, 1, 0, 0, 0, 0])
    positions = torch.cat([vit.pos_embed[:, :1] + vit.cls_token, vit.pos_embed[:, 1:]], dim=1)
    tokens = graph.op("Add", patches, positions)
    for block in vit.blocks:
        attended = _attention(graph, block, tokens, class_token_alone=block is vit.blocks[-1])
        widened = graph.linear(block.mlp.fc1, apply(graph, block.norm2, attended))
        change = graph.linear(block.mlp.fc2, graph.op("Gelu", widened))
        tokens = graph.op("Add", attended, graph.op("Mul", change, block.ls2.gamma))
    return graph.op("Flatten", apply(graph, vit.norm, tokens))


def _attention(graph: Graph, block: Any, tokens: Value, *, class_token_alone: bool) -> Value:
    heads = block.attn.num_heads
    joined = graph.linear(block.attn.qkv, apply(graph, block.norm1, tokens))
    by_head = graph.op("Transpose", graph.op("Reshape", joined, [0, 0, 3 * heads, -1]), perm=[0, 2, 1, 3])
    queries, keys, values = (
        graph.op("Slice", by_head, [n * heads], [(n + 1) * heads], [1]) for n in range(3)
    )
    if class_token_alone:
        tokens, queries = graph.op("Slice", tokens, [0], [1], [1]), graph.op("Slice", queries, [0], [1], [2])
    scores = graph.op("MatMul", queries, graph.op("Transpose", keys, perm=[0, 1, 3, 2]))
    mixed = graph.op("MatMul", graph.op("Softmax", graph.op("Mul", scores, block.attn.scale)), values)
    merged = graph.op("Reshape", graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
    return graph.op("Add", tokens, graph.op("Mul", graph.linear(block.attn.proj, merged), block.ls1.gamma))

"""Pillow's bicubic resizing, to the last bit, so that an exported file takes images of any size.

ONNX's own `Resize` rounds a few pixels the other way, which moves a vector's components by up to 0.003.
No network's code is repeated here, so it is written in ONNX's text syntax and costs no export.
"""

from string import Template

import onnx
from onnx import compose, inliner, parser

from reidloop_engine.portable.exporting import IR_VERSION, OPSET

# Each side is rounded to 8 bits, so their order shows. Pillow chooses it by the image's shape.
# `Filter` gives each old pixel's weight in each new one: Keys' cubic, in Pillow's units of 2 ** -22.
RESIZING = Template("""
<ir_version: $ir_version, opset_import: ["": $opset, "pillow": 1]>
resizing (uint8[batch, height, width, 3] images) => (float[batch, 3, $height, $width] resized)
<double high = {$height}, double wide = {$width}, double zero = {0}, float white = {255}> {
    doubles = Cast <to = 11> (images)           planes = Transpose <perm = [0, 3, 1, 2]> (doubles)
    old_height = Shape <start = 2, end = 3> (planes)
    old_width = Shape <start = 3> (planes)
    rows, down = pillow.Filter (old_height, high)
    columns, sideways = pillow.Filter (old_width, wide)
    across = Transpose (sideways)
    shorter = pillow.Apply (down, planes)       rows_first = pillow.Apply (shorter, across)
    narrower = pillow.Apply (planes, across)    columns_first = pillow.Apply (down, narrower)
    lost_rows = Sub (rows, high)                lost_columns = Sub (columns, wide)
    twice = Add (lost_columns, lost_columns)    bar = Max (twice, zero)
    is_tall = Greater (lost_rows, bar)
    one_way = Cast <to = 1> (rows_first)        other_way = Cast <to = 1> (columns_first)
    chosen = Where (is_tall, one_way, other_way)
    resized = Div (chosen, white)
}

<domain: "pillow", opset_import: ["": $opset]>
Apply (left, right) => (clipped) {
    half = Constant <value = double {0.5}> ()   black = Constant <value = double {0}> ()
    white = Constant <value = double {255}> ()
    product = MatMul (left, right)              raised = Add (product, half)
    nearest = Floor (raised)                    clipped = Clip (nearest, black, white)
}

<domain: "pillow", opset_import: ["": $opset]>
Filter (shape, target) => (length, filter) {
    half = Constant <value = double {0.5}> ()   one = Constant <value = double {1}> ()
    two = Constant <value = double {2}> ()      four = Constant <value = double {4}> ()
    unit = Constant <value = double {4194304}> ()
    columns = Constant <value_ints = [1]> ()
    whole = Squeeze (shape)                     length = Cast <to = 11> (whole)
    old = Range (half, length, one)             new = Range (half, target, one)
    scale = Div (length, target)                support = Max (scale, one)
    upright = Unsqueeze (new, columns)          centres = Mul (upright, scale)
    offsets = Sub (old, centres)                lengths = Abs (offsets)
    distances = Div (lengths, support)
    one_and_a_half = Add (one, half)            two_and_a_half = Add (two, half)
    near = Min (distances, one)                 # ((1.5 x - 2.5) x) x + 1, which is 0 from 1 on
    n1 = Mul (one_and_a_half, near)             n2 = Sub (n1, two_and_a_half)
    n3 = Mul (n2, near)    n4 = Mul (n3, near)  inner = Add (n4, one)
    far = Clip (distances, one, two)            # ((2.5 - 0.5 x) x - 4) x + 2, which is 0 at both ends
    f1 = Mul (half, far)   f2 = Sub (two_and_a_half, f1)
    f3 = Mul (f2, far)     f4 = Sub (f3, four)  f5 = Mul (f4, far)    outer = Add (f5, two)
    weights = Add (inner, outer)                total = ReduceSum (weights, columns)
    shares = Div (weights, total)               units = Mul (shares, unit)
    rounded = Round (units)                     filter = Div (rounded, unit)
}
""")


def resizing(height: int, width: int) -> onnx.ModelProto:
    """From 8-bit `images` [N, any, any, 3] to what `Embedder.forward` takes."""
    text = RESIZING.substitute(ir_version=IR_VERSION, opset=OPSET, height=height, width=width)
    model = inliner.inline_local_functions(parser.parse_model(text))
    del model.opset_import[1:]
    # With a prefix, no name can meet one of the exporter's.
    return compose.add_prefix(model, "resizing.", rename_inputs=False)

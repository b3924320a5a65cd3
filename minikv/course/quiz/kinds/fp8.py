"""Lesson 12: what a byte means, what quantization stores, and what it saves."""

import math
from fractions import Fraction
from random import Random

import torch

from ....cache.specs import CacheSpec
from ....kernels.fp8.reference import quantise_twin
from ....parts import Parts
from ...exercises.shared.solutions.keeping_less import e4m3_value
from ..question import Part, Question, Table, kind
from ..wording import show


def _bits(byte: int) -> str:
    return f"{byte >> 7} {byte >> 3 & 15:04b} {byte & 7:03b}"


@kind(12, "Read a byte")
def read_byte(random: Random) -> Question:
    normal, wanted = (
        128 * random.randrange(2) + 8 * e + random.randint(1, 6)
        for e in random.sample(range(7, 16), 2)
    )
    small = 128 * random.randrange(2) + random.randint(1, 7)
    value, target, tiny = e4m3_value(normal), e4m3_value(wanted), Fraction(e4m3_value(small))
    e, m, wanted_e, wanted_m = normal >> 3 & 15, normal & 7, wanted >> 3 & 15, wanted & 7
    return Question(
        [
            "An e4m3 byte has a sign bit, which is 1 for a negative number, then four bits of "
            "exponent e, then three of mantissa m. A normal number has the magnitude (1 + m/8) × "
            "2^(e − 7). A subnormal one, with e = 0, has (m/8) × 2^(−6)."
        ],
        [
            Part(f"Which number is the byte {_bits(normal)}?", value),
            Part(f"Which number is the byte {_bits(small)}, as a fraction?", tiny),
            Part(f"Which byte stores {show(target)}?", _bits(wanted)),
        ],
        [
            f"The first has e = {e} and m = {m}, so its magnitude is (1 + {m}/8) × 2^{e - 7}, and "
            f"with its sign it is {show(value)}. The second is subnormal: its magnitude is "
            f"{small & 7}/8 × 1/64, and with its sign it is {tiny}.",
            f"The largest power of two in {show(abs(target))} is 2^{wanted_e - 7}, so e = "
            f"{wanted_e}. Dividing by that leaves {1 + wanted_m / 8}, which is 1 + {wanted_m}/8, "
            f"so m = {wanted_m}. With the sign in front, that is {_bits(wanted)}.",
        ],
    )


@kind(12, "What does FP8 store?")
def quantize(random: Random) -> Question | None:
    unit = random.choice([0.001, 0.01, 0.1, 0.5, 2])
    sizes = [
        random.randrange(low + 1, min(2 * low, 440)) for low in random.sample([32, 64, 128, 256], 3)
    ]
    gaps = {size: 2 ** (int(math.log2(size)) - 3) for size in sizes}
    if any(2 * size % gap == 0 for size, gap in gaps.items()):
        return None
    ideal = [random.choice([-1, 1]) * size for size in random.sample([448, *sizes], 4)]
    vector = [code * unit for code in ideal]
    codes, scales = quantise_twin(torch.tensor(vector))
    stored, scale = codes.float().int().tolist(), round(float(scales), 4)
    asked = next(x for x in range(4) if abs(ideal[x]) != 448)
    back = round(stored[asked] * scale, 4)
    rows = [(vector[x], code, gaps.get(abs(code), 32), stored[x]) for x, code in enumerate(ideal)]
    return Question(
        [
            f"The vector {show(vector)} is quantized to e4m3 with one scale, so that its largest "
            "magnitude gets the code ±448. Each code is rounded to the nearest e4m3 number. From "
            "one power of two to the next, those lie in eight equal steps: 16, 18, 20 and so on up "
            "to 32, then 36, 40 and so on up to 64."
        ],
        [
            Part("What is the scale?", scale),
            Part("Which four codes are stored?", stored),
            Part(f"What does {show(vector[asked])} come back as, when it is dequantized?", back),
        ],
        [
            f"The scale is the largest magnitude over 448: {show(448 * unit)} / 448 = "
            f"{show(scale)}. Divide each number by it, and round to a multiple of the step, which "
            "is an eighth of the power of two below.",
            Table(["number", "ideal code", "step", "stored code"], rows),
            f"To dequantize is to multiply again: {stored[asked]} × {show(scale)} = {show(back)}.",
        ],
    )


@kind(12, "What FP8 saves")
def fp8_bytes(random: Random) -> Question:
    layers, kv_heads = random.randrange(10, 45, 5), random.choice([1, 2, 3, 4, 5, 8])
    width = random.choice([32, 64, 80, 96, 128])
    wide, narrow = (
        CacheSpec(layers, kv_heads, width, dtype).bytes_per_token(Parts())
        for dtype in (torch.bfloat16, torch.float8_e4m3fn)
    )
    tokens, vectors = (width + 4) * random.randrange(100, 1000, 100), 2 * layers * kv_heads
    fit = tokens * wide // narrow
    return Question(
        [
            f"A model has {layers} layers, with KV heads of dimension {width}, {kv_heads} to a "
            "layer. In the FP8 cache a code takes 1 byte, and every key and every value of every "
            "KV head has a float32 scale of its own, of 4 bytes."
        ],
        [
            Part("How many bytes does a token take in the FP8 cache?", narrow, "bytes"),
            Part(f"A pool holds just {tokens:,} tokens in bfloat16. How many fit in FP8?", fit),
        ],
        [
            f"A token has 2 × {layers} × {kv_heads} = {vectors} vectors, each of {width} + 4 = "
            f"{width + 4} bytes, which makes {narrow:,}.",
            f"In bfloat16 a vector takes {2 * width} bytes. So the same memory holds {tokens:,} × "
            f"{2 * width} / {width + 4} = {fit:,} tokens. The scales keep that short of double.",
        ],
    )

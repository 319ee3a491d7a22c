"""Synthetic records in the shape of a search's, with exactly known metric values."""

import base64
import io

import numpy as np
from PIL import Image

from parefront.results.changes import Changes
from parefront.results.conditions import Conditions
from parefront.results.provenance import Provenance
from parefront.results.record_files import write_record
from parefront.results.records import Example, Rates, Record, Scores, SensitivityEffect, Timing

HOSTILE = '=1+1 <img src=x onerror="window.ran=1"> </script> [a](b) | $x$'
CONDITIONS = Conditions(
    kind="language",
    model="m",
    data="d",
    batch_size=1,
    new_tokens=8,
    dtype="float32",
    hardware="a CPU",
    threads=2,
)
_FAMILY_BY_METHOD = {"quantize": "quantization", "narrow_mlp": "pruning"}
_ORIGINAL_LATENCY_S = 2


def create_record(name, speedup, kl, methods=(), job="search", split="held-out", **fields):
    """Return a record with exactly this `speedup` and mean `kl`. `fields` go to `Record`."""
    # The noise comes in pairs of opposite sign, so it cancels in the geometric mean.
    log_noise = np.random.default_rng(len(name)).normal(0, 0.02, 4).repeat(2) * np.tile([1, -1], 4)
    rounds = [[{"latency_s": _ORIGINAL_LATENCY_S / speedup * noise}] for noise in np.exp(log_noise)]
    provenance = Provenance(model=HOSTILE, data=None, original="a call", job=job, date="2027-01-04T00:00")
    recipe = {}
    if name != "original":
        recipe = {"runtime": "onnx", "apply": [{"method": method} for method in methods]}
        if job == "search":
            provenance.source = "model"
            provenance.seconds = 9
    return Record(
        name=name,
        split=split,
        recipe=recipe,
        changes=Changes(
            families=[_FAMILY_BY_METHOD[method] for method in methods],
            precision={HOSTILE: "int8", "b": "int4"},
        ),
        conditions=fields.pop("conditions", CONDITIONS),
        provenance=provenance,
        timing=Timing(rounds=rounds, original_s=[_ORIGINAL_LATENCY_S] * len(rounds)),
        scores={
            "kl": Scores(
                values=list(kl * np.linspace(0.5, 1.5, 8)), maximize=False, categories=["x", HOSTILE] * 4
            ),
            "f1": Scores(values=[1, 1, 0, 0.5] * 2, original=[1, 0, 1, 1] * 2, maximize=True),
        },
        scalar_metrics={"size_mb": 100 / speedup},
        rates=Rates(price=3.6),
        **fields,
    )


def write_study(output_directory):
    """Write the records of a small search to `output_directory`, and return that directory."""
    both_methods = ["quantize", "narrow_mlp"]
    example = Example(
        label="worst",
        prompt=HOSTILE,
        metric="kl",
        score=1,
        is_image=False,
        output=f"so {HOSTILE}",
        original="so it goes",
    )
    effects = [
        SensitivityEffect(
            option={"method": "quantize"}, group=group, loss=0.01, latency_saving=0.1, saved_mb=1
        )
        for group in ("a", HOSTILE)
    ]
    both_trial = create_record("both", 8, 0.04, both_methods, split="search")
    hostile_trial = create_record(HOSTILE, 4, 0.01, ["quantize"], split="search")
    records = [
        create_record("original", 1, 0),
        create_record("both", 8, 0.04, both_methods, examples=[example], trial_record=both_trial),
        create_record("close", 7.95, 0.041, ["narrow_mlp", "quantize"], examples=[example]),
        create_record("slow", 2, 0.08, ["quantize"] * 2),
        create_record(HOSTILE, 4, 0.01, ["quantize"], trial_record=hostile_trial),
        create_record("broken", 1, 0, ["quantize"] * 3, status="failed", error=HOSTILE),
        create_record("both: onnx", 2, 0, job="ablation", split="search"),
        create_record("both: narrow", 4, 0.01, ["narrow_mlp"], job="ablation", split="search"),
        create_record(
            "sensitivity",
            1,
            0,
            job="sensitivity",
            sensitivity=effects,
            predicted_front=[(0.01, 0.1), (0.02, 0.2)],
        ),
    ]
    for record in records:
        write_record(output_directory, record)
    return output_directory


def write_image_study(output_directory):
    """Write the records of a search of an image model to `output_directory`, and return that directory."""
    conditions = CONDITIONS.model_copy(update={"kind": "diffusion", "new_tokens": None, "steps": 50})
    spread = np.linspace(0.5, 1.5, 8)
    for name, speedup, distance in [("original", 1, 0), ("trial-001", 4, 0.002), (HOSTILE, 12, 0.05)]:
        record = create_record(name, speedup, 0, ["quantize"] if distance else [], conditions=conditions)
        psnr = -10 * np.log10(np.maximum(distance * spread / 10, 1e-10))
        values = {"psnr": psnr, "ssim": 1 - 2 * distance * spread, "dino": 1 - distance * spread}
        record.scores = {metric: Scores(values=list(row), maximize=True) for metric, row in values.items()}
        record.scalar_metrics["memory_mb"] = 1234
        if distance:
            record.examples = [_create_image_example(seed, distance) for seed in (0, 1, speedup)]
        write_record(output_directory, record)
    return output_directory


def _create_image_example(seed, distance):
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3))
    return Example(
        label="other",
        prompt=HOSTILE,
        metric="psnr",
        score=30,
        is_image=True,
        output=_encode_png(pixels * (1 - 5 * distance)),
        original=_encode_png(pixels),
    )


def _encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()

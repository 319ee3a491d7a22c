"""The recommended variant, its projected cost, and the attribution of its effects."""

import pytest
from studies import HOSTILE, create_record

import parefront
from parefront.report.attribution import compute_family_curves
from parefront.report.recommendation import format_headline
from parefront.results.record_files import write_record


@pytest.mark.parametrize(
    ("requirement", "expected"), [("kl<=0.07", "both"), ("kl<=0.041", HOSTILE), ("speedup>=3", "both")]
)
def test_fastest_feasible_variant_or_the_knee_is_recommended(study_directory, requirement, expected):
    assert parefront.compare(study_directory, require=requirement).pick.name == expected


def test_headline_reports_that_no_variant_is_feasible(study_directory):
    result = parefront.compare(study_directory, require="speedup>=9")
    assert result.pick is None
    assert format_headline(result).startswith("No variant meets speedup>=9. Smallest violations: ")


def test_headline_reports_that_only_the_original_is_feasible(study_directory):
    result = parefront.compare(study_directory, require="kl<=1e-5")
    assert result.pick.is_original
    assert format_headline(result).startswith("Only the original")


def test_degraded_variant_is_recommended_only_if_a_requirement_allows_it(study_directory):
    write_record(study_directory, create_record("degraded", 20, 0.3, ["narrow_mlp"] * 2))
    assert parefront.compare(study_directory, require="size_mb<=50").pick.name == "both"
    assert parefront.compare(study_directory, require="kl<=0.5").pick.name == "degraded"


def compare_variants(directory, variants, **options):
    """Compare an original with `variants`, which maps each name to its speed-up and KL."""
    for name, (speedup, kl) in ({"original": (1, 0)} | variants).items():
        write_record(directory, create_record(name, speedup, kl))
    return parefront.compare(directory, **options)


def test_fastest_variant_within_the_default_tolerance_is_recommended(tmp_path):
    variants = {"exact": (3.3, 1e-9), "int8": (4.9, 0.003), "mixed": (6, 0.015), "broken": (9, 2)}
    document = compare_variants(tmp_path, variants).to_json()
    assert (document["pick"], document["tolerance"]) == ("int8", ["kl<=0.01"])
    assert document["alternatives"] == {"runner_up": "exact", "lossless": "exact", "aggressive": "mixed"}


def test_default_tolerance_applies_to_the_confidence_bound(tmp_path):
    assert compare_variants(tmp_path, {"int8": (4, 0.003), "borderline": (5, 0.0099)}).pick.name == "int8"


@pytest.mark.parametrize(
    ("requirement", "expected"), [("kl<=0.05", "mixed"), ("f1>=0", "mixed"), ("speedup>=2", "int8")]
)
def test_only_a_quality_requirement_replaces_the_default_tolerance(tmp_path, requirement, expected):
    variants = {"int8": (4, 0.003), "mixed": (6, 0.015)}
    assert compare_variants(tmp_path, variants, require=requirement).pick.name == expected


def test_original_is_recommended_if_no_faster_variant_is_within_the_tolerance(tmp_path):
    document = compare_variants(tmp_path, {"slow": (0.5, 0.001), "int4": (6, 0.06)}).to_json()
    assert (document["pick"], document["alternatives"]["aggressive"]) == ("original", "int4")


def test_speed_tie_goes_to_the_better_quality(tmp_path):
    assert compare_variants(tmp_path, {"faster": (4.04, 0.004), "closer": (4, 0.001)}).pick.name == "closer"


def test_tie_of_lossless_variants_goes_to_the_smaller_size(tmp_path):
    small_record = create_record("small", 4, 1e-8)
    small_record.scalar_metrics["size_mb"] = 1
    write_record(tmp_path, small_record)
    assert compare_variants(tmp_path, {"large": (4.04, 1e-9)}).pick.name == "small"


@pytest.mark.parametrize(("noise_factor", "is_settled"), [(1, True), (1.3, False)])
def test_answer_says_if_the_timing_does_not_settle_the_choice(tmp_path, noise_factor, is_settled):
    runner_up = create_record("second", 3.6, 0.001)
    for index, (call,) in enumerate(runner_up.timing.rounds):
        call["latency_s"] *= noise_factor ** (-1) ** index
    write_record(tmp_path, runner_up)
    comparison = compare_variants(tmp_path, {"first": (4, 0.002)})
    assert comparison.pick.name == "first"
    assert ("does not settle" not in comparison.to_json()["answer"]) == is_settled


def test_score_table_keeps_the_knee(compare_table):
    table = "name,speedup,kl\nexact,4,0.004\nbalanced,9,0.012\nfast,9.1,0.2\n"
    assert compare_table(table).pick.name == "balanced"


def test_time_and_cost_are_projected(study_directory):
    variants = parefront.compare(study_directory, requests=14_400).to_json()["variants"]
    variant = next(variant for variant in variants if variant["name"] == "both")
    assert variant["projection"] == pytest.approx({"hours": 1, "cost": 3.6})


def test_attribution_is_computed_from_the_ablations(study_directory):
    attribution = parefront.compare(study_directory, require="kl<=0.07").attribution
    assert attribution.parts == {
        "runtime onnx": pytest.approx((1 / 3, 0)),
        "quantize": pytest.approx((1 / 3, 0.5)),
        "narrow_mlp": pytest.approx((1 / 3, 0.5)),
    }
    assert attribution.interactions == [
        "Together, quantize and narrow_mlp lose more than the sum of their losses."
    ]


def test_family_curve_starts_at_the_original(study_directory):
    result = parefront.compare(study_directory)
    curves = compute_family_curves(result.records + result.auxiliary_records, "kl")
    names_by_family = {curve.family: [point.name for point in curve.points] for curve in curves}
    assert names_by_family["quantization"] == ["original", HOSTILE, "slow"]
    assert names_by_family["pruning"] == ["original", "both: narrow"]

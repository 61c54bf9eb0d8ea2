"""The Vulkan layer on a real GPU."""

import statistics

import pytest
from conftest import last_json


def counts(capture):
    return {row["kernel"]: int(row["count"]) for row in capture.rows("kernels", "--all")}


@pytest.fixture(scope="module")
def steps(lab):
    """How much work makes a frame of 50 passes take just over 5 ms."""
    amount = 1000
    for _ in range(3):
        amount = int(
            amount * 5.2e6 / last_json(lab.run(lab.scenes(), "passes", 20, amount))["frame_ns"]
        )
    return amount


def test_times_agree_with_the_programs_own(lab, steps):
    capture = lab.record(lab.scenes(), "passes", 200, steps, 1)
    passes, whole = (
        int(capture.kernel("rendering")["total_ns"]),
        capture.report()["totals"]["gpu-time"],
    )
    print(
        f"passes {passes / capture.truth['passes_ns']:.4f}, all {whole / capture.truth['whole_ns']:.4f}"
    )
    assert passes == pytest.approx(capture.truth["passes_ns"], rel=0.02)
    assert whole == pytest.approx(capture.truth["whole_ns"], rel=0.02)
    assert capture.report()["shaders"], "the driver gives no shader statistics"


def test_report_the_slowdown_of_a_frame(lab, steps):
    command = [lab.scenes(), "passes", 200, steps]
    pairs = [(last_json(lab.run(*command)), lab.record(*command).truth) for _ in range(3)]
    bare, timed = (
        statistics.median(one["frame_ns"] for one in side) for side in zip(*pairs, strict=True)
    )
    print(f"{bare / 1e6:.3f} ms bare, {timed / 1e6:.3f} ms recorded: {timed / bare - 1:+.2%}")
    assert pairs[0][0]["checksum"] == pairs[0][1]["checksum"]


def test_memory_stays_flat_over_100_000_frames(lab):
    capture, growth = lab.record_watching_memory(lab.scenes(), "passes", 100_000, 0)
    print(f"grew {growth / 1e6:.1f} MB")
    assert counts(capture)["rendering"] == 5_000_000 and growth < 8e6


@pytest.mark.parametrize(
    "scene, name, count",
    [
        ("frames", "shadows/rendering/cascade", 20),
        ("reuse", "physics", 105),
        ("secondary", "physics", 200),
        ("multiview", "stereo/eyes", 100),
        ("suspended", "whole/across/rendering", 2),
        ("crowd", "vkCmdFillBuffer", 70_000),
        ("gated", "physics", 5),
        ("devices", "physics", 30),
    ],
)
def test_awkward_scenes(lab, scene, name, count):
    capture = lab.record(lab.scenes(), scene)
    assert counts(capture)[name] == count and not capture.report()["losses"]["invalid-timestamps"]
    assert capture.truth["checksum"] == last_json(lab.run(lab.scenes(), scene))["checksum"]


def test_every_queue_is_timed(lab):
    capture = lab.record(lab.scenes(), "queues")
    fills = [row for row in capture.rows("kernels", "--each") if row["kind"] == "copy"]
    assert len({row["queue"] for row in fills}) == capture.truth["queues"] == len(fills) / 5

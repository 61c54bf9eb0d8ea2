"""HIP on an AMD GPU."""

import os
import shutil

import pytest
from conftest import WORKLOADS


@pytest.fixture(scope="module")
def program(lab):
    if not shutil.which("hipcc"):
        pytest.skip("needs an AMD GPU and hipcc")
    source = WORKLOADS / "amd/hip_cases.hip"
    lab.run("hipcc", "-O2", "-g", "-nogpuinc", "--offload-arch=native", source, "-o", "hip_cases")
    return lab.folder / "hip_cases"


def test_dispatches_have_their_stacks_and_the_programs_own_times(lab, program):
    capture = lab.record(program, "work")
    reverse = capture.kernel("reverse")
    assert reverse["count"] == "30"
    assert capture.under("gpu-time", "on_own_stream", "reverse") == int(reverse["total_ns"])
    last = [row for row in capture.rows("kernels", "--each") if "nothing" in row["kernel"]][-1]
    assert int(last["duration_ns"]) == pytest.approx(capture.truth["between_events_ns"], abs=1000)
    assert capture.under("gpu-memory-peak", "briefly_holds") == 64 << 20


def test_the_sdks_headers_have_the_layout_that_we_use(lab, program):
    include = os.environ.get("ROCM_PATH", "/opt/rocm") + "/include"
    assert lab.run("cc", "-w", "-fsyntax-only", "-I", include, WORKLOADS / "amd/sdk_layout.c") == ""


def test_counters_rotate_over_dispatches(lab, program):
    capture = lab.record("--counters", "SQ_WAVES,dram-read-bytes,dram-write-bytes", program, "work")
    print(capture.read("kernels"), capture.report()["notes"])
    reverse = capture.kernel("reverse")
    # 64 groups of 256 threads, in waves of 64 or 32.
    assert reverse["count"] == "30" and float(reverse["SQ_WAVES"]) in (256, 512)
    assert float(reverse["dram-read-bytes"]) >= 0


def test_the_program_opens_and_closes_a_window(lab, program):
    assert lab.record("--paused", program, "window").kernel("nothing")["count"] == "2"

"""CUDA tracing on an NVIDIA GPU."""

import itertools

import pytest
from conftest import WORKLOADS, last_json


def losses(capture):
    ignored = ("truncated", "lost-samples")
    return {k: n for k, n in capture.report()["losses"].items() if n and not k.startswith(ignored)}


def test_every_kernel_is_under_main(lab):
    capture = lab.record(lab.cuda("launch"), "mix", "500")
    report = capture.report()
    assert report["gpu"]["kernels"] == 5003 and not losses(capture)
    assert capture.under("gpu-time", ";main;") == report["totals"]["gpu-time"]
    assert capture.kernel("copyk")["count"] == "1501"
    assert report["totals"]["gpu-memory-peak"] == 2 * (256 << 20)


def test_filters_choose_kernels(lab):
    capture = lab.record("--kernel", "^fmak", "--max-kernels", "7", lab.cuda("launch"), "mix", "50")
    assert [(row["kernel"][:4], row["count"]) for row in capture.rows("kernels")] == [("fmak", "7")]


def test_occupancy_equals_the_calculator(lab):
    capture = lab.record(lab.cuda("cuda_cases"), "occupancy")
    ours = [float(row["occupancy"]) for row in capture.rows("kernels", "--each")[3:]]
    assert len(ours) > 400 and ours == pytest.approx(capture.truth["occupancy"])


def test_ten_million_graph_kernels_keep_their_stack_and_memory_stays_flat(lab):
    capture, growth = lab.record_watching_memory(lab.cuda("cuda_cases"), "graph", "10000")
    print(f"grew {growth / 1e6:.1f} MB; {capture.path.stat().st_size / 1e7:.2f} bytes a kernel")
    empty = capture.kernel("empty")
    assert empty["count"] == "10000000" and not losses(capture) and growth < 16e6
    assert capture.under("gpu-time", "capture_work", "empty") == int(empty["total_ns"])


def test_windows_lose_nothing_and_leave_no_cost(lab):
    capture = lab.record("--paused", lab.cuda("cuda_cases"), "windows")
    print(capture.truth, last_json(lab.run(lab.cuda("cuda_cases"), "windows")))
    assert [(row["kernel"][:4], row["count"]) for row in capture.rows("kernels")] == [
        ("tiny", "200")
    ]
    # Were tracing still on, a launch would take at least half as long again.
    assert capture.truth["after_us"] < 1.3 * capture.truth["before_us"]
    early = "SELECT count(*) FROM kernels WHERE launch_ns > start_ns + 2000"
    assert capture.read("query", "--sql", early).split()[-1] == "0"


def test_kernels_that_wait_for_each_other_still_meet(lab):
    assert lab.record(lab.cuda("cuda_cases"), "meet").truth["met"] == 3


def test_a_crash_loses_under_a_second_and_says_so(lab):
    capture = lab.record(lab.cuda("cuda_cases"), "crash", check=False)
    seen, launched = capture.report()["gpu"]["kernels"], capture.truth["launched"]
    print(f"{seen} of {launched}")
    assert seen > launched * 2 / 3 and losses(capture)["unfinished-gpu-work"] == launched - seen


def test_device_pool_and_virtual_memory(lab):
    capture = lab.record(lab.cuda("cuda_cases"), "memory")
    assert capture.under("gpu-memory-peak", "from_pool") == 3 << 20
    assert capture.under("gpu-memory-peak", "by_handle") == 8 << 20
    assert capture.under("gpu-memory-leaked") == 2 * (256 << 20)
    (failure,) = capture.report()["failed_allocations"]
    assert (failure["bytes"], failure["live"]) == (1 << 42, (512 + 11) << 20)


def test_ranges_copies_waits_and_children(lab):
    capture = lab.record("sh", "-c", f"env -i {lab.cuda('cuda_cases')} steps 10; true")
    gpu = capture.report()["gpu"]
    assert (gpu["kernels"], gpu["copies"]) == (34, 11)
    assert capture.under("gpu-time", ";step;load;", "copyk") > 0
    waits = {(wait["name"], wait["from"]["function"]): wait["count"] for wait in gpu["waits"]}
    assert waits["cuMemcpyDtoH", "steps()"] == 10


def test_saved_modules_and_executables_can_be_inspected(lab):
    capture = lab.record("--save-modules", "modules", lab.cuda("cuda_cases"), "occupancy")
    tile = capture.kernel("with_tile", "--each")
    for binary in [lab.cuda("cuda_cases"), lab.folder / "modules"]:
        capture.path = binary
        kernels = last_json(capture.read("inspect", "--json").replace("\n", ""))["kernels"]
        found = next(kernel for kernel in kernels if "with_tile" in kernel["name"])
        # The driver gives a thread at least 16 registers.
        assert max(found["registers"], 16) == int(tile["registers"])
        assert found["shared_bytes"] == 12000
    assert "EXIT" in capture.read("inspect", "--disassemble")


def test_pytorch_kernels_and_tensors_are_under_their_lines(lab, python):
    capture = lab.record(python, WORKLOADS / "train.py")
    totals = capture.report()["totals"]
    share = capture.under("gpu-time", "train_step (") / totals["gpu-time"]
    print(f"{share:.2%} under train_step; {capture.path.stat().st_size} bytes", losses(capture))
    assert totals["tensor-peak"] == capture.truth["peak"] and share >= 0.95
    assert capture.under("gpu-time", "train_step (", "backward (") > totals["gpu-time"] / 3


def test_counts_and_times_agree_with_torch_profiler(lab, python):
    cases = ["transformer", "compiled", "triton_kernel", "cupy_sum"]
    script = [python, WORKLOADS / "frameworks.py", ",".join(cases)]
    theirs = last_json(lab.run(*script, "counted"))
    capture = lab.record("--paused", *script)
    times = iter([int(row["duration_ns"]) for row in capture.rows("kernels", "--each")])
    ours = [sum(itertools.islice(times, count)) for count, _ in theirs]
    print(*zip(cases, ours, theirs, strict=True), sep="\n")
    assert capture.report()["gpu"]["kernels"] == sum(count for count, _ in theirs)
    assert ours == pytest.approx([time for _, time in theirs], rel=0.03)


def test_a_program_can_use_torch_profiler_itself(lab, python):
    capture = lab.record(python, WORKLOADS / "frameworks.py", "triton_kernel", "counted")
    assert capture.truth[0][0] == 20
    assert "use CUPTI itself" in str(capture.report()["notes"])
    assert capture.kernel("double")["count"] == "5"

"""The CPU time that the GPU hooks add to a call, on the thread that makes it.

Targets: 100 ns for a Vulkan command that is not timed, and 2 µs for a HIP launch. HIP runs over
the stand-in for the driver, with the ROCm that scripts/install-tools has installed.
"""

import json
from collections.abc import Iterator, Mapping

from measure import ROOT, ROUNDS, WORKLOADS, Command, build, output, record, table


def rows(program: Command, environment: Mapping[str, str]) -> Iterator[list[str]]:
    commands = [program, record("hooks.ember", *program)]
    runs = [[json.loads(output(one, environment)) for one in commands] for _ in range(ROUNDS)]
    for call in sorted(runs[0][0].keys() - {"checksum"}):
        bare, ours = (min(one[call] for one in side) for side in zip(*runs, strict=True))
        yield [call, f"{bare:.0f}", f"{ours - bare:.0f}"]


def vulkan() -> Iterator[list[str]]:
    for shader in ["work.comp", "work.frag", "triangle.vert"]:
        output(["glslangValidator", "-V", WORKLOADS / "vulkan" / shader, "-o", f"{shader}.spv"])
    return rows([build(WORKLOADS / "vulkan/scenes.c", "-lvulkan"), "recording"], {})


def hip() -> Iterator[list[str]]:
    rocm, folder = output([ROOT / "scripts/install-tools"]).strip() + "/rocm/lib", WORKLOADS / "amd"
    driver = build(folder / "kfd_stand_in.c", "-shared", "-fPIC", "-w", "-I/usr/include/libdrm")
    options = f"-O2 -nogpuinc -nogpulib --offload-arch=gfx90a -L{rocm} -Wl,-rpath,{rocm} -lamdhip64"
    output(["clang-19", folder / "hip_cases.hip", "-o", "hip_cases", *options.split()])
    stand_in = {"LD_PRELOAD": str(driver), "FAKE_TOPO": f"{folder}/topology"}
    return rows(["./hip_cases", "launches"], stand_in | {"HSA_ENABLE_SDMA": "0"})


if __name__ == "__main__":
    table(["Call", "ns bare", "ns added"], [*vulkan(), *hip()])

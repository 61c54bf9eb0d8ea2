"""GPU work from Python: frameworks.py CASE [counted]

With `counted`, torch.profiler counts the kernels of the measured part. Otherwise that part lies
between cudaProfilerStart and cudaProfilerStop. Prints JSON.
"""

import contextlib
import json
import sys

import torch


def transformer():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    net = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(net.parameters())
    batch = torch.randn(8, 64, 256, device="cuda")

    def train_step():
        optimizer.zero_grad()
        with torch.cuda.nvtx.range("forward"):
            loss = net(batch).square().mean()
        loss.backward()
        optimizer.step()

    return train_step


def compiled():
    layers = [torch.nn.Linear(2048, 2048), torch.nn.GELU(), torch.nn.LayerNorm(2048)]
    net = torch.compile(torch.nn.Sequential(*layers).cuda(), mode="reduce-overhead")
    batch = torch.randn(2048, 2048, device="cuda")
    return torch.no_grad()(lambda: net(batch))


def triton_kernel():
    import triton
    import triton.language as tl

    @triton.jit
    def double(source, target, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(target + offsets, 2 * tl.load(source + offsets))

    source, target = torch.ones(2, 1 << 26, device="cuda")
    return lambda: double[(1 << 16,)](source, target, BLOCK=1024)


def cupy_sum():
    import cupy

    values = cupy.ones(1 << 26, dtype="float32")
    return lambda: (values * 2 + 1).sum()


def product():
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    return lambda: matrix @ matrix


@contextlib.contextmanager
def measured(result, is_counted):
    if not is_counted:
        with torch.cuda.profiler.profile():
            yield
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        yield
    on_gpu = [one for one in profiler.events() if one.device_type == torch.autograd.DeviceType.CUDA]
    kernels = [one for one in on_gpu if not one.name.startswith(("Memcpy", "Memset"))]
    result.append([len(kernels), round(1000 * sum(one.device_time for one in kernels))])


def main():
    result = []
    for case in sys.argv[1].split(","):
        step = globals()[case]()
        for _ in range(5):
            step()
        torch.cuda.synchronize()
        with measured(result, "counted" in sys.argv), torch.cuda.nvtx.range(case):
            for _ in range(20):
                step()
            torch.cuda.synchronize()
    print(json.dumps(result))


main()

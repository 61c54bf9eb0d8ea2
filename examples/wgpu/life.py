"""Conway's game of life on the GPU. It knows nothing of the profiler.

pip install wgpu
emberline record -o life.ember -- python3 examples/wgpu/life.py
emberline frames life.ember
"""

import random
import zlib

import wgpu

SIDE = 256
SHADER = """
@group(0) @binding(0) var<storage, read> old: array<u32>;
@group(0) @binding(1) var<storage, read_write> next: array<u32>;

@compute @workgroup_size(8, 8)
fn step(@builtin(global_invocation_id) at: vec3<u32>) {
    var around = 0u;
    for (var i = 0u; i < 9u; i++) {
        around += old[(at.y + i / 3u + 255u) % 256u * 256u + (at.x + i % 3u + 255u) % 256u];
    }
    let cell = at.y * 256u + at.x;
    next[cell] = u32(around == 3u || (around == 4u && old[cell] == 1u));
}
"""


def main() -> None:
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    random.seed(1)
    cells = b"".join(random.getrandbits(1).to_bytes(4, "little") for _ in range(SIDE * SIDE))
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
    boards = [device.create_buffer_with_data(data=cells, usage=usage) for _ in range(2)]
    module = device.create_shader_module(code=SHADER)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    bindings = device.create_bind_group(
        layout=pipeline.get_bind_group_layout(0),
        entries=[{"binding": i, "resource": {"buffer": board}} for i, board in enumerate(boards)],
    )
    for _ in range(30):
        encoder = device.create_command_encoder()
        generation = encoder.begin_compute_pass(label="generation")
        generation.set_pipeline(pipeline)
        generation.set_bind_group(0, bindings)
        generation.dispatch_workgroups(SIDE // 8, SIDE // 8)
        generation.end()
        encoder.copy_buffer_to_buffer(boards[1], 0, boards[0], 0, len(cells))
        device.queue.submit([encoder.finish()])
    print(zlib.crc32(device.queue.read_buffer(boards[0])))


if __name__ == "__main__":
    main()

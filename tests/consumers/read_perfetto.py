"""Reads a trace with Perfetto's own protobuf definitions, as its trace processor would pair the
events, and prints the totals as JSON."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "the trace has fields that Perfetto does not define"

tracks, names, frames, stacks, events, samples = {}, {}, set(), set(), [], 0
for packet in trace.packet:
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    frames.update(frame.iid for frame in packet.interned_data.frames)
    for stack in packet.interned_data.callstacks:
        assert frames.issuperset(stack.frame_ids)
        stacks.add(stack.iid)
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert not track.parent_uuid or track.parent_uuid in tracks
        tracks[track.uuid] = track
    elif packet.HasField("track_event"):
        events.append(packet)
    elif packet.HasField("perf_sample"):
        assert packet.perf_sample.callstack_iid in stacks
        samples += 1

slices, times, counters, flows, ended = Counter(), Counter(), {}, set(), 0
open_slices, lengths = defaultdict(list), defaultdict(list)
for packet in sorted(events, key=lambda packet: packet.timestamp):
    event, track = packet.track_event, tracks[packet.track_event.track_uuid]
    flows.update(event.flow_ids)
    for flow in event.terminating_flow_ids:
        flows.remove(flow)
        ended += 1
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        open_slices[track.uuid].append(packet)
    elif event.type == TrackEvent.TYPE_SLICE_END:
        begin = open_slices[track.uuid].pop()
        kind, length = begin.track_event.categories[0], packet.timestamp - begin.timestamp
        assert kind != "kernel" or track.name.startswith("GPU ")
        slices[kind] += 1
        times[kind] += length
        lengths[names[begin.track_event.name_iid]].append(length)
    elif event.type == TrackEvent.TYPE_COUNTER:
        assert track.HasField("counter")
        counters[track.name] = max(counters.get(track.name, 0), event.double_counter_value)
assert not flows and not any(open_slices.values())

totals = {"slices": slices, "times": times, "lengths": lengths, "counters": counters}
print(json.dumps({**totals, "flows": ended, "samples": samples}))

"""CUDA's ordering rules, as vector clocks: work is ordered only by its stream, by waits, and by the host."""

from collections import Counter
from dataclasses import dataclass, field

import torch


class Stream:
    def __init__(self, recording, index, handle):
        self.recording, self.index, self.cuda_stream = recording, index, handle
        self.device = torch.device("cuda", index)
        self.clock = Counter()

    def __repr__(self):
        return f"stream {self.cuda_stream} of cuda:{self.index}"

    def enqueue(self):
        self.clock |= self.recording.host_clock
        self.clock[self] += 1
        return self, self.clock[self]

    def wait_stream(self, other):
        self.recording.stream_waits.append((self, other))
        self.clock |= other.clock

    def synchronize(self, reason="synchronize"):
        self.recording.host_waits.append(reason)
        self.recording.host_clock |= self.clock


@dataclass
class Memory:
    """One allocation: on a device, where it belongs to the stream that made it, or pinned on the host."""

    storage: torch.UntypedStorage
    home: Stream | None
    recorded: set = field(default_factory=set)
    users: set = field(default_factory=set)
    write: tuple | None = None
    reads: list = field(default_factory=list)

    def unfinished(self, clock, writes):
        """The streams whose work conflicts with an access at this point in time."""
        earlier = [self.write, *(self.reads if writes else [])]
        return [stream for stream, tick in filter(None, earlier) if clock[stream] < tick]


class Recording:
    """What the pretended GPUs were asked to do."""

    def __init__(self, devices=2):
        self.host_clock = Counter()
        self.streams = [Stream(self, index, 0) for index in range(devices)]
        self.current = list(self.streams)
        self.device = 0
        self.memory = {}
        self.races, self.host_waits, self.stream_waits, self.launches, self.ranges = [], [], [], [], []
        # `launches` has the twins. This has the torch calls that write on a GPU, each of which launches at least once.
        self.torch_launches = []

    def new_stream(self, index):
        self.streams.append(Stream(self, index, 100 + len(self.streams)))
        return self.streams[-1]

    def stream_at(self, handle):
        return self.streams[handle - 100]

    def access(self, memory, stream, *, writes):
        work = stream.enqueue()
        self.races += [f"{stream} races {other}" for other in memory.unfinished(stream.clock, writes)]
        memory.users.add(stream)
        if writes:
            memory.write, memory.reads = work, []
        else:
            memory.reads.append(work)

    def host_access(self, memory):
        self.races += [f"the host races {other}" for other in memory.unfinished(self.host_clock, True)]

    @property
    def faults(self):
        """Races, and memory that torch's allocator could reuse, once freed, while another stream is on it."""
        return self.races + [
            f"memory of {memory.home} is not recorded on {stream}"
            for memory in self.memory.values()
            if memory.home is not None
            for stream in memory.users - memory.recorded - {memory.home}
        ]

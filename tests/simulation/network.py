"""TCP between simulated processes: bytes keep their order, and loss shows as a stall or a reset."""

import asyncio
import itertools
import math
from collections import deque

from geminga.errors import ConflictError, UnavailableError
from geminga.runtime.network import CONNECT_TIMEOUT_S, Address, Listener
from tests.simulation.loop import UNOWNED, settle

LATENCY_S = (0.0001, 0.0005)
KERNEL_BUFFER_BYTES = 256 << 10
WRITE_BUFFER_HIGH_BYTES = 64 << 10
SPLIT_CHANCE = 0.05
WILDCARD_HOSTS = ("0.0.0.0", "::", "")

_END, _RESET = object(), object()


def name_of(process):
    return getattr(process, "name", process)


class Link:
    """One direction between two processes. It outlives their crashes."""

    def __init__(self):
        self.delay_s = 0.0
        self.bytes_per_s = math.inf
        self.free_at_s = 0.0  # When all that was written so far has left.
        self.held = False
        self.sent_bytes = 0
        self.tap = None  # Called with each write's bytes before they leave; it may hold the link.
        self.waiting = []

    def hold(self):
        """Nothing arrives, what is on its way included, until `release`."""
        self.held = True

    def release(self):
        self.held = False
        waiting, self.waiting = self.waiting, []
        for resume in waiting:
            resume()


class Network:
    """Faults take processes or their names."""

    def __init__(self, loop, random, trace):
        self.loop = loop
        self.random = random
        self.trace = trace
        self.listeners = {}
        self.ends = {}
        self.dark_hosts = {}  # By process name: hosts without power, which do not even refuse.
        self._links = {}
        self._isolated = set()
        self._ports = itertools.count(40000)

    def link(self, source, target):
        names = name_of(source), name_of(target)
        if names not in self._links:
            self._links[names] = Link()
            self._links[names].held = not self._isolated.isdisjoint(names)
        return self._links[names]

    def partition(self, one_side, other_side):
        """Holds both directions between two lists of processes."""
        for one, other in itertools.product(one_side, other_side):
            self.link(one, other).hold()
            self.link(other, one).hold()

    def isolate(self, process):
        """Holds every link of a process. Its way to the metadata store stays open."""
        self._isolated.add(name_of(process))
        for names, link in self._links.items():
            if name_of(process) in names:
                link.hold()

    def rejoin(self, process):
        """Releases every link of a process, but for those to one that is still isolated."""
        self._isolated.discard(name_of(process))
        for names, link in list(self._links.items()):
            if name_of(process) in names and self._isolated.isdisjoint(names):
                link.release()

    def reset(self, one, other=None):
        """Breaks a process's connections, or those with one other. Bytes on their way are lost."""
        for end in list(self.ends):
            if end.owner.name == name_of(one) and name_of(other) in (None, end.peer.owner.name):
                end.break_off()
                end.peer.break_off()

    def heal(self):
        self._isolated.clear()
        for link in list(self._links.values()):
            link.delay_s = 0.0
            link.release()

    def latency_s(self, link):
        low_s, high_s = LATENCY_S
        return link.delay_s + low_s + (high_s - low_s) * self.random.random()

    def free_address(self, host):
        return Address(host, next(self._ports))

    def unplug(self, process, *, silent):
        self.listeners = {at: it for at, it in self.listeners.items() if it[0] is not process}
        if silent:
            self.dark_hosts[process.name] = process.host
        for end in [end for end in self.ends if end.owner is process]:
            end.vanish(silent=silent)

    def plug_in(self, process):
        if self.dark_hosts.pop(process.name, None):
            for end in list(self.ends):
                end.resume_sending()


class ProcessNetwork:
    """The `Network` in one process's runtime."""

    def __init__(self, network, process):
        self.request_count = 0  # Of dials and writes.
        self._network = network
        self._process = process

    async def listen(self, address, accept):
        self._process.require_alive()
        network = self._network
        if address.port == 0:
            address = network.free_address(address.host)
        key = (
            Address(self._process.host, address.port) if address.host in WILDCARD_HOSTS else address
        )
        if key in network.listeners:
            raise ConflictError(f"cannot listen on {address}: address already in use")
        network.listeners[key] = listening = (self._process, accept)

        def close():
            if network.listeners.get(key) is listening:
                del network.listeners[key]

        return Listener(address, close)

    async def connect(self, address, protocol):
        self._process.require_alive()
        self.request_count += 1
        network = self._network
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                server, accept = await self._handshake(address)
        except TimeoutError:
            raise UnavailableError(f"cannot reach {address}: no answer") from None
        near = _End(network, self._process, server, address)
        far = _End(network, server, self._process, network.free_address(self._process.host))
        near.peer, far.peer = far, near
        network.loop.call_soon(lambda: far.begin(accept()), context=server.context)
        self._process.context.copy().run(lambda: near.begin(protocol()))
        return near.protocol

    async def _handshake(self, address):
        network = self._network
        while address not in network.listeners and address.host in network.dark_hosts.values():
            await asyncio.sleep(1)
        listening = network.listeners.get(address)
        if listening is None:
            await asyncio.sleep(LATENCY_S[1])
        else:
            await self._cross(network.link(self._process, listening[0]))
            await self._cross(network.link(listening[0], self._process))
        if listening is None or network.listeners.get(address) is not listening:
            raise UnavailableError(f"cannot reach {address}: connection refused")
        return listening

    async def _cross(self, link):
        await asyncio.sleep(self._network.latency_s(link))
        if link.held:
            released = self._network.loop.create_future()
            link.waiting.append(lambda: settle(released))
            await released


class _End(asyncio.Transport):
    """One end of a connection, with the bytes that it has sent and its peer has yet to read."""

    def __init__(self, network, owner, peer_owner, peer_address):
        super().__init__({"peername": peer_address})
        self.owner = owner
        self.peer = self.protocol = None
        self._network = network
        self._loop = network.loop
        self._link = network.link(owner, peer_owner)
        self._queue = deque()  # Of (arrival time, bytes or _END or _RESET).
        self._queued_bytes = 0
        self._high_bytes = WRITE_BUFFER_HIGH_BYTES
        self._delivery = None
        self._reading = self._writing_paused = self._closing = self._lost = False
        network.ends[self] = None

    def begin(self, protocol):
        if not self._lost:
            self.protocol = protocol
            self.resume_reading()
            protocol.connection_made(self)

    def write(self, data):
        if self._closing or not data:
            return
        data = bytes(data)
        if self._link.tap:
            self._link.tap(data)
            if self._closing:
                return
        self.owner.runtime.network.request_count += 1
        self._link.sent_bytes += len(data)
        self._queued_bytes += len(data)
        random = self._network.random
        if random.random() < SPLIT_CHANCE and len(data) > 1:
            cut = random.randrange(1, len(data))
            self._send(data[:cut])
            data = data[cut:]
        self._send(data)
        if not self._writing_paused and self.get_write_buffer_size() > self._high_bytes:
            self._writing_paused = True
            self.protocol.pause_writing()

    def set_protocol(self, protocol):
        self.protocol = protocol

    def get_write_buffer_size(self):
        return max(0, self._queued_bytes - KERNEL_BUFFER_BYTES)

    def set_write_buffer_limits(self, high=None, low=None):
        self._high_bytes = WRITE_BUFFER_HIGH_BYTES if high is None else high

    def pause_reading(self):
        self._reading = False

    def resume_reading(self):
        self._reading = True
        self.peer.resume_sending()

    def is_reading(self):
        return self._reading and not self._closing

    def is_closing(self):
        return self._closing

    def close(self):
        if not self._closing:
            self._closing = True
            self._send(_END)
            self._after_draining()

    def abort(self):
        if not self._lost:
            while self._queued_bytes > KERNEL_BUFFER_BYTES:
                self._unsend()
            self._send(_RESET)
            self._lose(None)

    def break_off(self):
        while self._queue:
            self._unsend()
        self._lose(ConnectionResetError("connection reset by peer"))

    def vanish(self, *, silent):
        """The process is gone, and some of what it last sent with it."""
        for _ in range(self._network.random.randint(0, len(self._queue))):
            self._unsend()
        if not silent:
            self._send(_RESET)
        self._lose(None)
        self.peer._delivery = None  # That timer died with this process.
        self.peer.resume_sending()

    def resume_sending(self):
        if self._queue and self._delivery is None:
            # A frozen reader holds this up, as it should; a dead one must not swallow it.
            reader = self.peer.owner
            context = reader.context if reader.alive else UNOWNED
            self._delivery = self._loop.call_at(self._queue[0][0], self._deliver, context=context)

    def _send(self, item):
        link, size_bytes = self._link, len(item) if isinstance(item, bytes) else 0
        link.free_at_s = max(link.free_at_s, self._loop.now_s) + size_bytes / link.bytes_per_s
        self._queue.append((link.free_at_s + self._network.latency_s(link), item))
        self.resume_sending()

    def _unsend(self):
        item = self._queue.pop()[1]
        if isinstance(item, bytes):
            self._queued_bytes -= len(item)

    def _deliver(self):
        self._delivery = None
        peer, queue, now_s = self.peer, self._queue, self._loop.now_s
        if self._link.held:
            self._link.waiting.append(self.resume_sending)
            return
        if peer._lost:
            if not peer._queue and peer.owner.name not in self._network.dark_hosts:
                self.break_off()
            return
        if not peer._reading:
            return
        chunks = []
        while queue and queue[0][0] <= now_s and isinstance(queue[0][1], bytes):
            chunks.append(queue.popleft()[1])
        if chunks:
            self._hand_over(b"".join(chunks))
        elif queue and queue[0][0] <= now_s:
            peer._hear_the_end(queue.popleft()[1])
        self.resume_sending()

    def _hand_over(self, data):
        self._queued_bytes -= len(data)
        self._network.trace(data)
        if self._writing_paused or self._closing:
            self._loop.call_soon(self._after_draining, context=self.owner.context)
        if not self.peer._closing:
            self.peer.protocol.data_received(data)

    def _hear_the_end(self, how):
        if how is _RESET:
            self.break_off()
        elif self._closing or not self.protocol.eof_received():
            self._lose(None)

    def _after_draining(self):
        if self._lost or self.get_write_buffer_size():
            return
        if self._closing:
            self._lose(None)
        elif self._writing_paused:
            self._writing_paused = False
            self.protocol.resume_writing()

    def _lose(self, error):
        if self._lost:
            return
        self._closing = self._lost = True
        del self._network.ends[self]
        if self.protocol is not None:
            self._loop.call_soon(self._tell_protocol, error, context=self.owner.context)

    def _tell_protocol(self, error):
        if self.owner.alive:
            self.protocol.connection_lost(error)

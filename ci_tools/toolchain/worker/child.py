"""The worker's own process. It runs in the toolchain's Python, so it imports nothing of ours.

Usage: child.py DEVICE IDLE_SECONDS [DRIVER_FLAG...]. Each line of standard input is a request in
JSON, whose `action` names a method of `Worker`. Each reply is a line of standard output after MARK,
since drivers and wrappers print too.
"""

import ctypes
import json
import mmap
import os
import re
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

MARK = "\n@iree-ci-worker "
# The module's imports of these are pointed at `Poisoner`. Each has its signal fence's position.
_ALLOCATORS = {"device.queue.alloca": 3, "allocator.allocate": None}
_POISONER = "ici"  # as long as "hal", so that the name can be changed in place
_IMPORTS_WITHIN_BYTES = 256 << 20
_NUMBERS = {"i": "int32", "I": "int64", "f": "float32", "F": "float64"}
_ALLOCATOR_FLAG = "--device_allocator="  # which only IREE's tools parse
_WATCH_SECONDS = 0.5
_PRELOAD_FROM_BYTES, _READERS = 64 << 20, 8

Json = dict[str, Any]


class OpenDevice:
    """Moves tensors between files and the device."""

    def __init__(self, uri: str) -> None:
        driver = rt.get_cached_hal_driver(uri.partition(":")[0])
        given = [flag.partition("=")[2] for flag in sys.argv if flag.startswith(_ALLOCATOR_FLAG)]
        self.handle = driver.create_device_by_uri(uri, allocators=given or None)
        self._is_hip, self._is_cuda = uri.startswith("hip"), uri.startswith("cuda")
        self._staging: Any = None  # kept, since pinning memory takes longer than copying into it
        self.weights: list[Any] = []  # kept, since only a Python thread may release them

    def providers_of(self, weights: list[tuple[str, str]]) -> list[Any]:
        """Open the files of parameters, each of which comes with its scope.

        IREE's CUDA driver cannot pin a mapped file, and then pins a new buffer for each parameter.
        So a large file is read into memory that it can pin whole, if there is plenty.
        """
        total = sum(Path(path).stat().st_size for _, path in weights)
        preloads = self._is_cuda and _PRELOAD_FROM_BYTES <= total <= available_bytes() // 4
        scopes: dict[str, Any] = {}
        self.weights = []
        for scope, path in weights:
            index = scopes.setdefault(scope, rt.ParameterIndex())
            if preloads:
                self.weights.append(rt.FileHandle.wrap_memory(in_memory(Path(path))))
                index.load_from_file_handle(self.weights[-1], Path(path).suffix[1:])
            else:
                index.load(path)
        return [index.create_provider(scope=scope) for scope, index in scopes.items()]

    def upload(self, tensor: Json) -> Any:
        buffer = self.handle.allocator.allocate_buffer_copy(
            rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, self.handle, content_of(tensor)
        )
        is_bare = tensor.get("bare")
        return buffer if is_bare else rt.HalBufferView(buffer, tensor["shape"], tensor["type"])

    def download(self, held: Any) -> Any:
        """Return the bytes of a buffer or a view of one. They last until the next download."""
        is_view = isinstance(held, rt.HalBufferView)
        buffer = held.get_buffer() if is_view else held
        if not (size := held.byte_length if is_view else buffer.byte_length()):
            return np.empty(0, "uint8")
        if self._staging is None or self._staging.byte_length() < buffer.byte_length():
            self._staging = self.handle.allocator.allocate_buffer(
                rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
                rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
                buffer.byte_length(),
            )
        self.wait_for(lambda done: self.handle.queue_copy(buffer, self._staging, [], done))
        return self._staging.map().asarray([size], np.dtype("uint8"))

    def fill(self, buffer: Any, byte: int) -> None:
        can_be_filled = int(buffer.allowed_usage()) & rt.BufferUsage.TRANSFER_TARGET.value
        if buffer.byte_length() and can_be_filled:
            commands = rt.HalCommandBuffer(self.handle)
            commands.fill(buffer, bytes([byte]), end=True)
            self.wait_for(lambda done: self.handle.queue_execute(commands, [], done))

    def wait_for(self, submit: Callable[[Any], object]) -> None:
        done = rt.HalFence.create_at(self.handle.create_semaphore(0), 1)
        submit(done)
        done.wait()

    def wait_for_allocation(self, submit: Callable[[Any], object]) -> None:
        """Wait for an allocation.

        IREE's HIP driver may never tell the host that one has ended, but does tell the queue.
        """
        if not self._is_hip:
            self.wait_for(submit)
            return
        submit(allocated := rt.HalFence.create_at(self.handle.create_semaphore(0), 1))
        (nothing := rt.HalCommandBuffer(self.handle)).end()
        self.wait_for(lambda done: self.handle.queue_execute(nothing, allocated, done))


class Poisoner:
    """A VM module that fills each buffer that a program allocates, before the program gets it.

    Filling memory ahead of a call would not do, since a driver may hand out other pages.
    """

    def __init__(self, instance: Any, hal: Any, device: OpenDevice) -> None:
        self.byte: int | None = 0  # with None, it refuses to allocate
        self.allocated = 0
        self._device, self._context = device, rt.VmContext(instance, [hal])
        interface = rt.PyModuleInterface(_POISONER, lambda _: None)
        self._names = [name for name in _ALLOCATORS if hal.lookup_function(name)]
        for name in self._names:
            real = hal.lookup_function(name)
            interface.export(name, convention_of(real), self._wrapping(real, _ALLOCATORS[name]))
        interface.export("echo", "0f_f", lambda _, number: number)
        self.module = interface.create()
        echoed, context = rt.VmVariantList(1), rt.VmContext(instance, [self.module])
        context.invoke(self.module.lookup_function("echo"), listed([1.0]), echoed)
        self.passes_floats = echoed.get_variant(0) == 1  # older runtimes pass zero instead

    def redirect(self, module: mmap.mmap) -> None:
        for name in self._names:
            whole = f"hal.{name}".encode()
            stored = len(whole).to_bytes(4, "little") + whole + b"\0"
            if (at := module.find(stored, 0, _IMPORTS_WITHIN_BYTES)) >= 0:
                module[at + 4 : at + 7] = _POISONER.encode()

    def _wrapping(self, real: Any, signal: int | None) -> Callable[..., Any]:
        def allocate(_state: None, *given: Any) -> Any:
            if self.byte is None:
                raise MemoryError
            results = rt.VmVariantList(1)

            def invoke(fence: Any) -> None:
                arguments = [
                    fence if at == signal else argument for at, argument in enumerate(given)
                ]
                self._context.invoke(real, listed(arguments), results)

            if signal is None:
                invoke(None)
            else:
                self._device.wait_for_allocation(invoke)
            buffer = results.get_as_object(0, rt.HalBuffer)
            self.allocated += buffer.byte_length()
            self._device.fill(buffer, self.byte)
            if signal is not None and (fence := given[signal].deref(rt.HalFence, optional=True)):
                fence.signal()
            return buffer.ref

        return allocate


class Worker:
    """Answers the requests for one device."""

    def __init__(self, uri: str) -> None:
        self._device, self._instance = OpenDevice(uri), rt.VmInstance()
        self._hal = rt.create_hal_module(self._instance, self._device.handle)
        self._poisoner = Poisoner(self._instance, self._hal, self._device)
        self._sides: dict[int, list[Callable[[], float]]] = {}  # each times one part of a side
        self.stays = False

    def run(self, request: Json) -> Json:
        """Make the calls, and save what they gave.

        Each request has a context of its own, so no global outlives it.
        """
        self._poisoner.byte, self._poisoner.allocated = request["poison"], 0
        context, module = self._load(request, poisoned=True)
        given = {name: self._device.upload(tensor) for name, tensor in request["values"].items()}
        values, results = dict(given), []
        named: Json = {}  # each named result, as it was returned
        paths = (Path(request["folder"], f"tensor_{index}.bin") for index in range(sys.maxsize))
        for step in request["steps"]:
            outputs, _ = self._repeat(context, module, step, values)
            saved = [self._save(output, next(paths)) for output in outputs]
            results += saved
            named.update(zip(step["results"], saved, strict=False))
        watched = given if request["watch"] else {}
        written = [
            name
            for name, held in watched.items()
            if differ(self._device.download(held), content_of(request["values"][name]))
        ]
        written += [  # a result that a later call was given
            name
            for name, first in (named.items() if request["watch"] else ())
            if name not in written
            and not isinstance(values[name], np.ndarray)
            and differ(self._device.download(values[name]), np.fromfile(first["path"], "uint8"))
        ]
        replaced = [name for name in watched if values[name] is not given[name]]
        final = {}
        for name in dict.fromkeys((*written, *replaced, *request["read"])):
            like = request["values"].get(name) if values[name] is given.get(name) else None
            final[name] = self._save(values[name], next(paths), like)
        used = self._poisoner.allocated
        return {"results": results, "values": final, "written": written, "allocated": used}

    def stay(self, _: Json) -> Json:
        """Never leave for being idle, since a turn on the device can be long in coming."""
        self.stays = True
        return {}

    def load(self, request: Json) -> Json:
        """Load a side for `take_turn`, and warm it up."""

        def loaded() -> tuple[object, Any, Any, Json]:
            context, module = self._load(request, poisoned=False)
            given = request["values"]
            values = {name: self._device.upload(tensor) for name, tensor in given.items()}
            return self._device.weights, context, module, values  # which outlast the other's load

        # A sequence starts from new globals and values each time.
        kept = None if request["is_sequence"] else loaded()

        def milliseconds(steps: list[Json]) -> float:
            _, context, module, values = kept or loaded()
            return 1000 * sum(self._repeat(context, module, step, values)[1] for step in steps)

        parts = [[step] for step in request["steps"]] if kept else [request["steps"]]
        for steps in parts:
            milliseconds(steps)
        self._sides[request["side"]] = [partial(milliseconds, steps) for steps in parts]
        return {}

    def take_turn(self, request: Json) -> Json:
        """Call each part of a side for about `ms` milliseconds, and at least once."""
        times = []
        for milliseconds in self._sides[request["side"]]:
            end = time.monotonic() + request["ms"] / 1000
            times.append([milliseconds()])
            while time.monotonic() < end:
                times[-1].append(milliseconds())
        return {"times": times}

    def unload(self, request: Json) -> Json:
        del self._sides[request["side"]]
        return {}

    def compile_kernels(self, request: Json) -> Json:
        """Load the modules as far as their first buffer, which comes after their kernels."""
        self._poisoner.byte = None
        with suppress(Exception):
            self._load(request, poisoned=True)
        return {}

    def _load(self, request: Json, *, poisoned: bool) -> tuple[Any, Any]:
        providers = self._device.providers_of(request["weights"])
        modules = []
        for path in request["modules"]:
            with Path(path).open("rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
            if poisoned:
                self._poisoner.redirect(mapped)
            modules.append(rt.VmModule.wrap_buffer(self._instance, mapped))
        parameters = rt.create_io_parameters_module(self._instance, *providers)
        services = [self._hal, self._poisoner.module, parameters]
        return rt.VmContext(self._instance, [*services, *modules]), modules[-1]

    def _repeat(self, context: Any, module: Any, step: Json, values: Json) -> tuple[Any, float]:
        """Make one step's call as often as it asks. Return the last results, and the seconds."""
        function = module.lookup_function(step["function"])
        takes, _, kinds = convention_of(function).replace("v", "").partition("_")
        if "f" in takes and not self._poisoner.passes_floats:
            raise TypeError("this release's bindings cannot pass a bare f32")
        seconds = 0.0
        for _ in range(step["repeat"]):
            arguments = [values[item] if isinstance(item, str) else item for item in step["inputs"]]
            returned = rt.VmVariantList(len(kinds))
            if step["fenced"]:
                done = rt.HalFence.create_at(self._device.handle.create_semaphore(0), 1)
                arguments += [rt.HalFence(0), done]
            given, started = listed(arguments), time.perf_counter()
            context.invoke(function, given, returned)
            if step["fenced"]:
                done.wait()
            seconds += time.perf_counter() - started
            outputs = [
                tensor_in(returned, at)
                if kind == "r"
                else np.array(returned.get_variant(at), _NUMBERS[kind])
                for at, kind in enumerate(kinds)
            ]
            values.update(zip(step["results"], outputs, strict=False))
        return outputs, seconds

    def _save(self, held: Any, path: Path, like: Json | None = None) -> Json:
        if isinstance(held, np.ndarray):
            path.write_bytes(held.tobytes())
            return {"path": str(path), "shape": [], "type": held.dtype.name}
        path.write_bytes(self._device.download(held).data)
        if not like and isinstance(held, rt.HalBuffer):  # as iree-run-module shows one
            like = {"shape": [held.byte_length()], "type": "int8"}
        like = like or {"shape": held.shape, "type": int(held.element_type)}
        return {"path": str(path), "shape": like["shape"], "type": like["type"]}


def content_of(tensor: Json) -> Any:
    if "path" in tensor:
        return np.memmap(tensor["path"], "uint8", "c", tensor["offset"], (tensor["bytes"],))
    pattern = np.frombuffer(bytes.fromhex(tensor["pattern"]), "uint8")
    return np.tile(pattern, tensor["bytes"] // max(pattern.size, 1))


def available_bytes() -> int:
    """Return how much more memory this process may take, within any container's limit."""
    free = int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) << 10
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", name).read_text()))
    return free


def in_memory(path: Path, piece: int = 1 << 26) -> mmap.mmap:
    """Read a file on several cores, into memory that is this process's own."""
    from concurrent.futures import ThreadPoolExecutor

    memory = mmap.mmap(-1, path.stat().st_size, mmap.MAP_PRIVATE)

    def read(start: int) -> None:
        with path.open("rb") as stream, memoryview(memory)[start : start + piece] as part:
            stream.seek(start)
            if stream.readinto(part) < len(part):
                raise OSError(f"{path} was cut short while it was read")

    with ThreadPoolExecutor(_READERS) as readers:
        list(readers.map(read, range(0, len(memory), piece)))
    return memory


def differ(one: Any, other: Any, chunk: int = 1 << 24) -> bool:
    starts = range(0, other.size, chunk)
    return any(not np.array_equal(one[at : at + chunk], other[at : at + chunk]) for at in starts)


def convention_of(function: Any) -> str:
    """Return a calling convention such as `0ri_r`, which only the function's repr gives."""
    return str(re.findall(r"\((0[a-zA-Z_]*)\)", repr(function))[0])


def tensor_in(variants: Any, at: int) -> Any:
    for kind in (rt.HalBufferView, rt.HalBuffer):
        if (found := variants.get_as_ref(at).deref(kind, optional=True)) is not None:
            return found
    raise TypeError(f"result {at} is no tensor")


def listed(arguments: list[Any]) -> Any:
    variants = rt.VmVariantList(len(arguments))
    for argument in (item.item() if isinstance(item, np.ndarray) else item for item in arguments):
        if isinstance(argument, int):
            variants.push_int(argument)
        elif isinstance(argument, float):
            variants.push_float(argument)
        else:
            variants.push_ref(argument)
    return variants


def reply(message: Json) -> None:
    sys.stdout.write(f"{MARK}{json.dumps(message)}\n")
    sys.stdout.flush()


def exit_on_hip_fault() -> None:
    """End this process once a kernel has faulted, in case ROCm does not abort it.

    From then on every call into HIP fails, yet IREE's driver goes on waiting for the kernel.
    """
    maps = Path("/proc/self/maps").read_text(errors="replace")
    if not (loaded := re.search(r"/.*libamdhip64\.so.*", maps)):
        return
    hip = ctypes.CDLL(loaded[0])
    hip.hipGetErrorName.restype = ctypes.c_char_p
    while not (status := hip.hipGetDeviceCount(ctypes.byref(ctypes.c_int()))):
        time.sleep(_WATCH_SECONDS)
    os.write(sys.stderr.fileno(), b"HIP reports %s\n" % hip.hipGetErrorName(status))
    os._exit(1)


def serve(uri: str, idle_seconds: float) -> None:
    worker = Worker(uri)
    if uri.startswith("hip"):
        threading.Thread(target=exit_on_hip_fault, daemon=True).start()
    reply({})
    while select.select([sys.stdin], [], [], None if worker.stays else idle_seconds)[0]:
        if not (line := sys.stdin.readline()):
            return
        request = json.loads(line)
        try:
            reply(getattr(worker, request["action"])(request))
        except Exception as error:
            reply({"error": str(error), "is_os_error": isinstance(error, OSError)})


if __name__ == "__main__":
    import numpy as np

    # The native half of iree.runtime. The rest takes long to import, and is not needed.
    from iree._runtime.libs import _runtime as rt

    if flags := [flag for flag in sys.argv[3:] if not flag.startswith(_ALLOCATOR_FLAG)]:
        rt.parse_flags(*flags)
    serve(sys.argv[1], float(sys.argv[2]))
    os._exit(0)  # tearing a device down can hang, and the bindings would report their cycles

"""Writes a call that iree-run-module cannot make as a short script for `iree.runtime`."""

from collections.abc import Mapping, Sequence

from ci_tools.model.case import LocalFile, label_of
from ci_tools.model.tensors.dtypes import fits_npy, numpy_dtype
from ci_tools.model.tensors.values import parse_value
from ci_tools.toolchain.call import Call, Use
from ci_tools.toolchain.worker.client import loaded

Check = tuple[str, float, float]  # the expected value as --input would take it, atol and rtol

_CALL = """\
def put(array):
    kind = rt.array_interop.map_dtype_to_element_type(array.dtype)
    place = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, device
    buffer = device.allocator.allocate_buffer_copy(*place, array.reshape(-1).view("uint8"))
    return rt.HalBufferView(buffer, array.shape, kind)
def get(val):
    return rt.DeviceArray(device, val).to_host() if isinstance(val, rt.HalBufferView) else val
def call(name, *inputs, fenced=False):
    done = rt.HalFence.create_at(device.create_semaphore(0), 1)
    given, got = rt.VmVariantList(0), rt.VmVariantList(0)
    for val in (*inputs, rt.HalFence(0), done) if fenced else inputs:
        {int: given.push_int, float: given.push_float}.get(type(val), given.push_ref)(val)
    context.invoke(modules[-1].lookup_function(name), given, got)
    fenced and done.wait()
    results = [got.get_variant(at) for at in range(len(got))]
    return [val.deref(rt.HalBufferView) if isinstance(val, rt.VmRef) else val for val in results]
def check(name, actual, expected, atol, rtol):
    actual, expected = (np.asarray(val).astype(complex) for val in (get(actual), expected))
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=name)"""


def script_for(
    call: Call, device: str, module_names: Sequence[str], checks: Mapping[int | str, Check]
) -> str:
    """Return a Python script that makes the call and checks its results.

    `checks` are by a result's place among all results, or by a value's name.
    """
    lines = ["import iree.runtime as rt, numpy as np"]
    if call.flags:
        lines.append(f"rt.flags.parse_flags(*{list(call.flags)!r})")
    lines += [f"device, vm = rt.get_device({device!r}), rt.VmInstance()"]
    lines += ["modules = [rt.create_hal_module(vm, device)]"]
    if scopes := dict.fromkeys(scope for scope, _ in call.weights):
        lines += [f"weights = {{scope: rt.ParameterIndex() for scope in {list(scopes)!r}}}"]
        lines += [f"weights[{scope!r}].load({str(file.path)!r})" for scope, file in call.weights]
        providers = "(index.create_provider(scope=scope) for scope, index in weights.items())"
        lines += [f"modules.append(rt.create_io_parameters_module(vm, *{providers}))"]
    lines += [f"modules += [rt.VmModule.mmap(vm, name) for name in {list(module_names)!r}]"]
    lines += ["context = rt.VmContext(vm, modules)", _CALL]
    lines += ["values = {}"]
    for name, text in call.arguments_by_name().items():
        on_device = text if loaded(text).primitive else f"put({_array(text)})"
        if text.startswith("&"):
            on_device += ".get_buffer()"
        lines.append(f"values[{name!r}] = {on_device}")
    first = 0
    for place, step in enumerate(call.sequence):
        names = (
            item.name if isinstance(item, Use) else call.name_of_input(place, index)
            for index, item in enumerate(step.inputs)
        )
        words = [repr(step.function.name)]
        for name, kind in zip(names, step.function.argument_types, strict=True):
            words.append(f"float(values[{name!r}])" if kind[0] == "f" else f"values[{name!r}]")
        if step.function.is_async:
            words.append("fenced=True")
        turn = [f"results = call({', '.join(words)})"]
        if step.results:
            turn.append(f"values.update(zip({list(step.results)!r}, results))")
        loop = [f"for _ in range({step.repeat}):", *(f"    {line}" for line in turn)]
        lines += loop if step.repeat > 1 else turn
        for index in range(step.function.results):
            label = f"result {index} of {step.function.name}"
            lines.append(_checked(label, f"results[{index}]", checks.get(first + index)))
        first += step.function.results
    named = (name for name in checks if isinstance(name, str))
    return "\n".join(
        [*lines, *(_checked(name, f"values[{name!r}]", checks[name]) for name in named)]
    )


def _checked(label: str, actual: str, check: Check | None) -> str:
    if check is None:
        return f"print({label!r}, get({actual}))"
    return f"check({label!r}, {actual}, {_array(check[0])}, {check[1]:g}, {check[2]:g})"


def _array(argument: str) -> str:
    """Return a Python expression for the array that an --input means."""
    value, tensor = parse_value(argument, LocalFile), loaded(argument).tensor
    assert tensor
    if value.file and not value.text:
        return f"np.load({label_of(value.file)!r})"
    name, shape = numpy_dtype(tensor.dtype).name, tensor.array.shape
    dtype = repr(name) if fits_npy(tensor.dtype) else f"__import__('ml_dtypes').{name}"
    if value.file:
        return f"np.fromfile({label_of(value.file)!r}, {dtype}).reshape({shape})"
    if not tensor.array.size:
        return f"np.zeros({shape}, {dtype})"
    is_splat = not any(tensor.array.strides)
    numbers = str((tensor.array.flat[0] if is_splat else tensor.array).tolist())
    numbers = numbers.replace("nan", "np.nan").replace("inf", "np.inf")
    return f"np.full({shape}, {numbers}, {dtype})"

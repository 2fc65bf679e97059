import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.toolchain.backends import cuda, protocol
from ci_tools.toolchain.backends.machine import Machine
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.toolchain.backends.rocm import probes
from ci_tools.toolchain.backends.rocm.skus import identify_amd
from ci_tools.util.errors import InfrastructureError
from tests.support.cli import iree_ci, write
from tests.support.gpus import MI300X, fake_tool, kfd_tree


def parse_kfd(text):
    """As the only GPU node of a sysfs tree."""
    root = kfd_tree(Path("one-node"), {})
    properties = re.sub(r"drm_render_minor \d+", "", text) + "\ndrm_render_minor 128\n"
    write(root / "sys/class/kfd/kfd/topology/nodes/1/properties", properties)
    return probes.read_kfd(root)


@pytest.mark.parametrize(
    ("name", "parse", "expected"),
    [
        ("kfd-mi210.txt", parse_kfd, [("mi210", "gfx90a", 104, "")]),
        ("kfd-mi300x-cpx.txt", parse_kfd, [("mi300x", "gfx942", 38, "38 of 304 CUs")]),
        ("kfd-mi308x-cpx.txt", parse_kfd, [("mi308x", "gfx942", 20, "20 of 80 CUs")]),
        ("rocminfo-mi300x-vf.txt", probes.parse_rocminfo, [("mi300x", "gfx942", 304, "")]),
        ("rocminfo-r9700-x2.txt", probes.parse_rocminfo, [("r9700", "gfx1201", 64, "")] * 2),
        ("amd-smi-mi325x.json", probes.parse_amd_smi, [("mi325x", "gfx942", 304, "")] * 2),
        ("rocm-smi-6.0.2-mi100.json", probes.parse_rocm_smi, [("mi100", "gfx908", None, "")]),
        ("rocm-smi-6.1.2-rx6700xt.json", probes.parse_rocm_smi, [(None, "gfx1031", None, "")]),
    ],
)
def test_captures_of_real_machines(captures, name, parse, expected):
    found = parse((captures / name).read_text())
    assert [(gpu.sku, gpu.arch, gpu.compute_units, gpu.partition) for gpu in found] == expected


@pytest.mark.parametrize(
    ("pci_id", "revision", "units", "name"),
    [
        (0x74A5, None, 304, "mi325x"),
        (0x740C, 1, 104, "mi250"),
        (0x740C, 1, 110, "mi250x"),
        (0x744C, 0xC8, None, "rx7900xtx"),
        (0x744C, 0xCE, 80, None),
        (0x7551, 0xC8, 48, None),
        (0x1234, None, 304, None),
    ],
)
def test_shared_and_unknown_ids(pci_id, revision, units, name):
    assert getattr(identify_amd(pci_id, revision, units), "name", None) == name


def test_amd_smi_with_warnings_a_bare_list_and_missing_values():
    listing = [{"asic": {"device_id": "0x75a3", "num_compute_units": "N/A"}}, {"asic": "N/A"}]
    assert [gpu.sku for gpu in probes.parse_amd_smi(f"WARNING: [x] y\n{json.dumps(listing)}")] == [
        "mi355x"
    ]


_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["0x74a1", "N/A", "gfx942"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["gpu_data", "asic", "bus", "device_id", "card0", "Device ID"]), inner
        )
    ),
    max_leaves=8,
)
_LINES = ["Agent 1", "Device Type: GPU", "Chip ID: 29857(0x74a1)", "Compute Unit: x", "BDFID: 9"]
_LINES += [
    "simd_count 8",
    "simd_per_cu 0",
    "simd_per_cu 4",
    "vendor_id 4098",
    "GPU-ab, 9.0, H100",
    "{",
]


@pytest.mark.slow
@given(
    _JSON.map(json.dumps) | st.lists(st.sampled_from(_LINES) | st.text(max_size=9)).map("\n".join)
)
def test_no_output_crashes_a_parser_or_invents_a_sku(text):
    for parse in (
        parse_kfd,
        probes.parse_rocminfo,
        probes.parse_amd_smi,
        probes.parse_rocm_smi,
    ):
        assert all(gpu.sku is None or gpu.pci_id for gpu in parse(text))
    assert all(gpu.uuid in text for gpu in cuda.parse_nvidia_smi(text))


@pytest.mark.parametrize(
    ("variables", "buses"),
    [
        ({}, [1, 2, 3]),
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, [3, 1]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"HIP_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [2]),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"}, []),
        ({"HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": ""}, [3]),
        ({"HIP_VISIBLE_DEVICES": "0, 1"}, [1]),
        ({"HIP_VISIBLE_DEVICES": '"1,2"'}, [2, 3]),
        ({"HIP_VISIBLE_DEVICES": "1,1,2"}, [2, 3]),
        ({"HIP_VISIBLE_DEVICES": "GPU-000000000000abc2"}, [2]),
        ({"HIP_VISIBLE_DEVICES": "GPU-000000000000ABC2"}, []),
        ({"ROCR_VISIBLE_DEVICES": "1,1,2"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": "0, 0x2"}, [1, 3]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000ABC3"}, [3]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc"}, []),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [3]),
        ({"ROCR_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "2"}, []),
        ({"ROCR_VISIBLE_DEVICES": "0,9,1"}, [1]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc2"}, [2]),
    ],
)
def test_stays_inside_the_visible_devices(tmp_path, variables, buses):
    machine = Machine(kfd_tree(tmp_path, MI300X, MI300X, MI300X), {"PATH": "", **variables})
    expected = [(f"hip://{at}", f"0000:{bus:02x}:00.0") for at, bus in enumerate(buses)]
    assert [(gpu.uri, gpu.key) for gpu in machine.devices] == expected


def test_a_uuid_that_partitions_share_picks_none_of_them(tmp_path):
    kfd_tree(tmp_path, *[MI300X | {"unique_id": 7}] * 2)
    assert not Machine(tmp_path, {"PATH": "", "ROCR_VISIBLE_DEVICES": f"GPU-{7:016x}"}).devices


def test_auto_does_not_pass_over_a_card_that_iree_cannot_target(tmp_path):
    def auto(name, device_id, version, units):
        gpu = {"device_id": device_id, "simd_count": 2 * units, "simd_per_cu": 2}
        root = kfd_tree(tmp_path / name, gpu | {"gfx_target_version": version})
        return Machine(root, {"PATH": ""}).target("auto").sku

    with pytest.raises(InfrastructureError, match=r"a gfx1102, .* --sku cpu"):
        auto("rx7600", 0x7480, 110002, 32)
    assert auto("integrated", 0x164E, 100306, 2) == "cpu"
    assert auto("w7900d", 0x744B, 110000, 96) == "w7900"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("11.0.0", ["gfx1100", "w7900", "gfx1036"]),
        ("11.0.1", ["gfx1101", "gfx1101", "gfx1036"]),
        ("gfx1100", ["gfx1102", "w7900", "gfx1036"]),
    ],
)
def test_an_overridden_gpu_is_the_target_that_rocm_says_it_is(tmp_path, version, expected):
    cards = ((0x7480, 110002), (0x7448, 110000), (0x164E, 100306))
    gpus = (MI300X | {"device_id": pci_id, "gfx_target_version": own} for pci_id, own in cards)
    machine = Machine(kfd_tree(tmp_path, *gpus), {"PATH": "", "HSA_OVERRIDE_GFX_VERSION": version})
    assert [gpu.target.sku for gpu in machine.devices] == expected


def test_nodes_sort_by_number_and_need_a_render_device(tmp_path):
    kfd_tree(tmp_path, *[MI300X] * 11)
    (tmp_path / "dev/dri/renderD128").unlink()
    buses = [int(gpu.key[5:7], 16) for gpu in Machine(tmp_path, {"PATH": ""}).devices]
    assert buses == list(range(2, 12))


def test_partitions_are_recorded_and_leased_apart(tmp_path):
    parts = [MI300X | {"simd_count": 152, "location_id": 256 + index} for index in range(2)]
    card = tmp_path / "sys/module/amdgpu/drivers/pci:amdgpu/0000:01:00.0"
    write(card / "current_compute_partition", "CPX\n")
    write(card / "current_memory_partition", "NPS4\n")
    found = Machine(kfd_tree(tmp_path, *parts), {"PATH": ""}).devices
    assert [(gpu.partition, gpu.key[-1]) for gpu in found] == [("CPX NPS4", "0"), ("CPX NPS4", "1")]


def test_an_integrated_gpu_is_passed_over_but_keeps_its_ordinal(tmp_path):
    integrated = {
        "device_id": 0x164E,
        "simd_count": 4,
        "simd_per_cu": 2,
        "gfx_target_version": 100306,
    }
    machine = Machine(kfd_tree(tmp_path, integrated, MI300X), {"PATH": ""})
    assert [gpu.uri for gpu in machine.devices_for(machine.target("auto"))] == ["hip://1"]
    assert machine.target("gfx942").sku == "mi300x"


def test_a_probe_that_hangs_is_no_reason_to_use_the_cpu(tmp_path, monkeypatch):
    fake_tool(monkeypatch, "amd-smi", "sleep 100")
    monkeypatch.setattr(protocol, "PROBE_SECONDS", 0.3)
    with pytest.raises(InfrastructureError, match="amd-smi gave no answer"):
        Machine(tmp_path).target("auto")
    done = iree_ci("doctor", "--sku", "cpu")
    assert done.code == 4 and "amd-smi gave no answer" in done.stdout


def test_nvidia_cards_are_addressed_by_uuid(tmp_path, monkeypatch):
    fake_tool(
        monkeypatch,
        "nvidia-smi",
        "echo 'GPU-aa, 9.0, NVIDIA H200'; echo 'GPU-bb, 9.0, NVIDIA H100 80GB'",
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    (gpu,) = Machine(tmp_path).devices
    assert (gpu.sku, gpu.arch, gpu.uri) == ("h100", "sm_80", "cuda://GPU-bb")


def test_sku_names():
    assert target_named("MI300") == target_named("mi300x")
    assert target_named("mi250") != target_named("mi250x")
    done = iree_ci("list", "--sku", "mi30x")
    assert done.code == 2 and "Did you mean" in done.stderr and "'mi300x'" in done.stderr

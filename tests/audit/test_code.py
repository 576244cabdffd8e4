"""The readers of device code and ELF tables."""

import re
import struct
import subprocess
import zlib

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.audit import devicecode
from pipeline.base.errors import ConfigError
from pipeline.environments import installing
from pipeline.formats import elf
from pipeline.model.archs import declared_archs
from support.small_packages import compile_c, fatbin

SPIRV = struct.pack("<7I", 0x07230203, 0x10300, 0xD000B, 54, 0, 0x20011, 1)
PTX = b"//\n// Generated\n.version 7.8\n.target sm_75, debug\n.address_size 64\n"
ARCHS = st.sets(st.sampled_from(["sm_37", "sm_86", "sm_90a", "sm_100f", "sm_120", "compute_86", "compute_90a"]))
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def archs(data):
    return {code.arch for code in devicecode.scan(data)}


def amd_object(target):
    note = b"\xadamdhsa.target\xbaamdgcn-amd-amdhsa--" + target + b"\xaeamdhsa.version"
    return struct.pack("<7sBB7xHH12xQQI12x", elf.MAGIC, 64, 3, 3, 224, 64, 64 + len(note), 0x41) + note


@quick
@given(st.lists(st.tuples(st.binary(max_size=40), ARCHS), max_size=4))
def test_fat_binaries_are_found_at_any_offset(parts):
    data = b"".join(padding + fatbin(*sorted(names)) for padding, names in parts)
    assert archs(data) == set().union(*(names for _, names in parts))


@quick
@given(st.data())
def test_damaged_device_code_never_crashes_the_reader_or_counts_when_cut(data):
    whole = fatbin("sm_80", "compute_80")
    assert archs(whole[: data.draw(st.integers(0, len(whole) - 1))]) == set()
    mixed = bytearray(whole + amd_object(b"gfx1100") + b"CCOB\x02\0\x01\0" + SPIRV + PTX)
    for at, value in data.draw(st.lists(st.tuples(st.integers(0, len(mixed) - 1), st.integers(0, 255)), max_size=6)):
        mixed[at] = value
    assert all(re.fullmatch(r"(sm_|compute_|lto_|gfx)\w+|spirv", name) for name in archs(bytes(mixed)))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (SPIRV, {"spirv"}),
        (b"\x3d\x03\x02\x23\x07\x00\x03\x01\x00" + bytes(40), set()),  # code that compares with the magic
        (PTX, {"compute_75"}),
        (b"no .target sm_75 or .address_size here", set()),
        (amd_object(b"gfx90a:xnack-") + amd_object(b"gfx11-generic"), {"gfx90a", "gfx11-generic"}),
        (b"--offload-arch=amdgcn-amd-amdhsa--gfx1100", set()),
        (fatbin("sm_80", payload=b""), set()),
        (b"CCOB\x01\0\0\0" + bytes(12) + zlib.compress(amd_object(b"gfx942")), {"gfx942"}),
        (b"CCOB\x03\0\x01\0" + bytes(24) + devicecode.zstd.compress(amd_object(b"gfx1100")), {"gfx1100"}),
    ],
    ids=["spirv", "magic", "ptx", "prose", "amd", "flag", "hollow", "zlib", "zstd"],
)
def test_code_included_as_bytes(data, expected):
    assert archs(b"odd" + data + b"tail") == expected


@pytest.mark.parametrize(
    ("device", "written", "expected"),
    [
        ("cuda", "3.7 5.0;8.6+PTX", "sm_37 sm_50 sm_86 compute_86"),
        ("cuda", "9.0a, 10.0f 12.0", "sm_90a sm_100f sm_120"),
        ("cuda", "75-real;90-virtual sm_120 compute_80", "sm_75 compute_90 sm_120 compute_80"),
        ("rocm", "gfx1100;gfx90a:xnack+", "gfx1100 gfx90a"),
    ],
)
def test_declared_architectures(device, written, expected):
    assert declared_archs(device, written) == expected.split()


@pytest.mark.parametrize(("device", "written"), [("cuda", "Ampere"), ("cuda", "8"), ("rocm", "8.6"), ("vulkan", "1.3")])
def test_unreadable_architectures_are_refused(device, written):
    with pytest.raises(ConfigError, match=f"'{written}' is not a {device} architecture"):
        declared_archs(device, written)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elf")
    source = 'int puts(const char *), maybe(void) __attribute__((weak)); int f(void) { puts(""); return maybe(); }'
    compile_c(folder, "libf.so", source)
    return folder / "libf.so"


def test_symbols_agree_with_pyelftools(library):
    with library.open("rb") as stream:
        symbols = [s for s in ELFFile(stream).get_section_by_name(".dynsym").iter_symbols() if s.name]
    binary = elf.read(library)
    assert set(binary.exports) == {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF"}
    assert [str(symbol) for symbol in binary.imports] == ["puts@GLIBC_2.2.5"]


@quick
@given(st.lists(st.tuples(st.integers(-2000, 1400), st.integers(0, 255)), min_size=1, max_size=30))
def test_a_damaged_library_is_read_or_reported(library, edits):
    data = bytearray(library.read_bytes())
    for at, value in edits:
        data[at] = value
    (damaged := library.with_name("damaged.so")).write_bytes(data)
    try:
        binary = elf.read(damaged)
    except elf.DamagedError:
        return
    assert binary is None or len(binary.imports) + len(binary.exports) <= len(data) // 24


@pytest.mark.cuda
@pytest.mark.parametrize("options", [["-c"], ["-lib", "-Xfatbin=-compress-all"], ["-fatbin"]], ids=lambda o: o[0])
def test_the_reader_agrees_with_cuobjdump(tmp_path, options):
    tools = installing.tool(["cuda-nvcc_linux-64 12.9.*", "cuda-cuobjdump 12.9.*", "gxx_linux-64 13.*"])
    (tmp_path / "k.cu").write_text("__global__ void k(float *x) { x[threadIdx.x] *= 2; }")
    targets = " ".join(f"-gencode=arch=compute_{n},code=sm_{n}" for n in ("50", "90a", "120"))
    command = f"nvcc {' '.join(options)} {targets} -gencode=arch=compute_86,code=compute_86 k.cu -o k.out"
    listing = subprocess.check_output(
        installing.activated(tools, f"{command}; cuobjdump -lelf -lptx k.out"), cwd=tmp_path, text=True
    )
    listed = re.findall(r"sm_(\w+)\.(cubin|ptx)", listing)
    expected = {f"{'sm' if kind == 'cubin' else 'compute'}_{number}" for number, kind in listed}
    assert archs((tmp_path / "k.out").read_bytes()) == expected == {"sm_50", "sm_90a", "sm_120", "compute_86"}

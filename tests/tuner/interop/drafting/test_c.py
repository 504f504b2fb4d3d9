import codecs
import re
import tomllib
from contextlib import suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.properties import QUICK
from tests.support import QUICK_FLAGS, ROOT, edit
from tuner.core.errors import InputError
from tuner.interop.drafting.c.reader import BACKENDS, read_kernel
from tuner.interop.drafting.c.task import draft_of
from tuner.task.file import load_task

TRANSPOSE = """#include <math.h>
#include <stdint.h>
#ifndef UNROLL
#define UNROLL 4
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
typedef float real;
enum { FIRST };
/* NOT_A_KNOB */
static real same(real v) { return v * (M_PI > 3); }
void transpose(real *restrict out, const real *in, int rows, int64_t cols, float scale) {
    const char *note = "NOR_THIS";
    for (int t = FIRST; t < rows; t += TILE)
        for (int j = 0; j < cols; j++)
#pragma GCC unroll 2
            for (int i = t; i < rows && i < MIN(t + TILE * UNROLL, t + TILE); i++)
#if FUSED
                out[j * rows + i] = scale * in[i * cols + j];
#else
                out[j * rows + i] = same(in[i * cols + j]) * scale;
#endif
}
"""
SAXPY = {
    ".cu": 'extern "C" __global__ void __launch_bounds__(256) saxpy'
    "(float *y, const float *x, int n)"
    "{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += 2 * x[i]; }",
    ".cl": "__kernel void saxpy(__global float *y, __global const float *x, const int n)"
    "{ int i = get_global_id(0); if (i < n) y[i] += 2 * x[i]; }",
}
SAXPY[".hip"] = "#include <hip/hip_runtime.h>\n" + SAXPY[".cu"]


def drafted(tmp_path, text, name="k.c", entry=None):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return draft_of(read_kernel(tmp_path / name, entry))


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
def test_the_signature_and_the_undefined_macros_become_args_and_knobs(tmp_path, start):
    keys = drafted(tmp_path, start + TRANSPOSE.replace("\n", "\r\n").encode()).keys
    assert keys["args"] == [
        {"name": "out", "role": "out", "type": "float32", "shape": ["COLS", "ROWS"]},
        {"name": "in_", "role": "in", "type": "float32", "shape": ["ROWS", "COLS"]},
        {"name": "rows", "type": "int32", "value": "ROWS"},
        {"name": "cols", "type": "int64", "value": "COLS"},
        {"name": "scale", "type": "float32", "value": 1.5},
    ]
    assert sorted(keys["knobs"]) == ["FUSED", "TILE", "UNROLL"]
    assert (keys["knobs"]["FUSED"], keys["baseline"]["UNROLL"]) == ([0, 1], 4)


@pytest.mark.parametrize(
    "file", ["gemm/gemm.cl", "gemm/gemm.cu", "matvec/matvec.c", "rms_norm/rms_norm.c"]
)
def test_in_a_real_kernel_it_finds_the_knobs_that_its_author_declared(file):
    path = ROOT / "tuner" / "task" / "families" / file
    task = load_task(path.parent)
    backend = {".c": "c", ".cl": "opencl", ".cu": "cuda"}[path.suffix]
    draft = draft_of(read_kernel(path, task.spec.kernel[backend].function))
    guessed = {"BLOCK", "BLOCK_X", "BLOCK_Y"}
    assert set(draft.keys["knobs"]) - guessed == set(task.knobs(backend)) - guessed
    types = task.types(task.spec.shapes[0])
    own = [types.get(a.type, a.type) for a in task.spec.args]
    assert [a["type"] for a in draft.keys["args"]] == own


@pytest.mark.slow
def test_a_draft_says_what_is_left_and_passes_once_that_is_done(fleet, tmp_path):
    (folder := tmp_path / "mes noyaux é").mkdir()
    (folder / "transpose.c").write_text(TRANSPOSE)
    report = fleet.json("init", folder / "transpose.c")
    assert report["files"] == ["reference.py", "task.schema.json", "task.toml"]
    assert "reference.py" in report["left"][0]
    assert "yet to be written" in fleet("check", folder, *QUICK_FLAGS, status=2).stderr

    edit(folder / "reference.py", "raise", "return {'out': in_.T * scale}  #")
    assert [each["status"] for each in fleet.json("check", folder, *QUICK_FLAGS)] == ["ok"]
    before = (folder / "task.toml").read_bytes()
    assert "there already" in fleet("init", folder / "transpose.c", status=2).stderr
    assert (folder / "task.toml").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "backend"), [(".cu", "cuda"), (".hip", "hip"), (".cl", "opencl")]
)
def test_a_gpu_kernels_draft_runs_as_it_is(fleet, tmp_path, selector_for, suffix, backend):
    device, source = selector_for(backend), tmp_path / f"saxpy{suffix}"
    source.write_text(SAXPY[suffix])
    fleet("init", source, "--to", folder := tmp_path / "task")
    edit(folder / "reference.py", "raise", "return {'y': y + 2 * x}  #")
    (trial,) = fleet.json("check", folder, "--device", device, "--shape", "N=999", *QUICK_FLAGS)
    assert (trial["status"], trial["config"]) == ("ok", {"BLOCK": 256})


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("void a(float *y) {} void b(float *y) {}", "k.c", "several entry points: a, b"),
        ("static void a(float *y) {}", "k.c", "no function that is not static"),
        ("void a(float *y) {}", "k.cu", "no __global__"),
        ("void a(float *) {}", "k.c", "has no name"),
        ("void a(float &y) {}", "k.cpp", "cannot be passed"),
        ("#define A(x) x x x x x x x x\nA(A(A(A(A(A(A(A(0))))))))", "k.c", "steps to expand"),
        ('#include "k.c"', "k.c", "nest too deeply"),
        ("#define\nvoid a(float *y) {}", "k.c", "incomplete"),
        ("void a(float **y) {}", "k.c", "cannot be passed"),
        ("struct p { float *at; }; void a(struct p *y) {}", "k.c", "cannot be passed"),
        ("void a(float *y) {}".encode("utf-16"), "k.c", "UTF-16"),
        ("", "k.f90", "should end in"),
    ],
)
def test_what_cannot_be_drafted_is_explained(tmp_path, text, name, message):
    with pytest.raises(InputError, match=message):
        drafted(tmp_path, text, name)


def args_of(draft):
    return {arg.pop("name"): arg for arg in draft.keys["args"]}


def cuda(tmp_path, body, before="", parameters="float *y, const float *x, int n"):
    place = "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;"
    text = f"{before}\n__global__ void k({parameters}) {{ {place}\n{body}\n}}\n"
    return drafted(tmp_path, text, "k.cu")


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("#if A == 1\n#elif A == 0\n#endif", [0, 1]),
        ("#if !(A)\n#endif", [0, 1]),
        ("#define ALIAS A\n#if ALIAS != 0\n#endif", [0, 1]),
        ("y[i] = A ? 1 : 2; if (0 == A) y[i] = 3;", [0, 1]),
        ("#if A == 1\n#elif A == 2\n#elif (A == 4)\n#endif", [1, 2, 4]),
        ("#if A == 0\n#elif A == 1\n#else\n#endif", [0, 1, 2]),
        ("#if A == 4\n#else\n#if A == 2\n#else\n#endif\n#endif", [2, 4, 1]),
        ("#if A == 0\n#elif A == 1\n#else\n#error no\n#endif", [0, 1]),
        ("if (A == 0) y[i] = 1; else if (A == 1) y[i] = 2; else y[i] = 3;", [0, 1, 2]),
        ("#if A == 1\n#endif\ny[i] = A * x[i];", [1, 2, 4, 8]),
        ("#ifndef A\n#define A 0x10\n#endif\ny[i] = A;", [8, 16, 32, 64]),
        ("#ifdef A\n#pragma unroll A\n#endif\nfor (;;) {}", [1, 2, 4, 8]),
        ("A sum = x[i];", ["float", "double"]),
    ],
)
def test_a_macros_values_follow_from_its_uses(tmp_path, body, values):
    draft = cuda(tmp_path, body)
    assert draft.keys["knobs"] == {"A": values, "BLOCK": [32, 64, 128, 256, 512]}
    assert draft.remarks["knobs.A"].startswith("guess") == (values not in ([0, 1], [1, 2, 4]))


@pytest.mark.slow
@settings(QUICK, max_examples=20)
@given(
    st.lists(st.from_regex(r"[a-zA-Z]\w{1,4}q", fullmatch=True).filter(str.isascii), unique=True),
    st.sampled_from(["int {}", "const real *{}", "float {}[4]", "unknown_type *{}", "T {}"]),
)
def test_an_argument_is_never_a_knob(tmp_path_factory, names, form):
    parameters = ", ".join(["float *y, int n", *map(form.format, names)])
    body = "".join(f"y[i] += f({name}) < KNOB;" for name in [*names, "n"])
    before = "typedef double real; template <class T>"
    draft = cuda(tmp_path_factory.mktemp("k"), body, before, parameters)
    assert set(draft.keys["knobs"]) == {"KNOB", "BLOCK"}
    assert list(args_of(draft)) == ["y", "n", *names]


@pytest.mark.parametrize(
    ("body", "when"),
    [
        ("#if TILED\ny[i] = STEP;\n#endif", "TILED != 0"),
        ("#if TILED == 0\n#define STEP 1\n#endif\ny[i] = STEP;", "TILED != 0"),
        (
            "#if TILED == 1\n#elif TILED == 2\ny[i] = STEP;\n#elif TILED == 3\n#endif",
            "TILED not in [1, 3]",
        ),
    ],
)
def test_a_knob_in_one_branch_is_active_only_there(tmp_path, body, when):
    assert cuda(tmp_path, body).keys["knobs"]["STEP"]["when"] == when


def test_names_from_headers_and_from_branches_that_are_never_built_are_no_knobs(tmp_path):
    draft = drafted(
        tmp_path,
        "#include <errno.h>\n#include <stdio.h>\nvoid k(float *y, int new) {\n"
        "FILE *to = stderr; y[0] = errno + EOF + STEP;\n#ifdef DEBUG\nputs(NOTE);\n#endif\n}",
    )
    assert list(draft.keys["knobs"]) == ["STEP"]
    assert "To tune DEBUG" in draft.left[-1]


def test_problem_sizes_become_the_shape_and_not_knobs(tmp_path):
    draft = drafted(
        tmp_path,
        "#define OUTER 96\n#ifndef kernel_tuner\n#define INNER 48\n#define LANES_X 8\n#endif\n"
        "__global__ void k(float *y) {"
        "int c = blockIdx.x * LANES_X + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;"
        "if (c < INNER && r < OUTER) for (int d = 0; d < n_cols; d++)"
        "y[(r * INNER + c) * n_cols + d] = 1; }",
        "k.cu",
    )
    table = draft.keys["kernel"]["cuda"]
    assert draft.keys["shapes"] == [{"OUTER": 96, "INNER": 48, "n_cols": 256}]
    assert draft.remarks["shapes"] == "guess: n_cols; the source fixes OUTER"
    assert (draft.keys["rules"], list(draft.keys["knobs"])) == (["OUTER == 96"], table["block"])
    assert table["macros"] == {"kernel_tuner": 1, "INNER": "INNER", "n_cols": "n_cols"}
    assert table["grid"] == ["ceil(INNER / LANES_X)", "ceil(OUTER / BLOCK_Y)"]
    assert args_of(draft)["y"]["shape"] == ["OUTER", "INNER", "n_cols"]


@pytest.mark.parametrize(
    ("body", "role", "shape", "is_guess"),
    [
        ("y[i] = x[i];", "out", ["N"], False),
        ("float *p = y + 3 * i; p[2] = 0; p[0] = x[i];", "out", ["3 * N"], False),
        ("atomicAdd(&y[0], x[i]);", "inout", ["1"], False),
        ("for (int j = 0; j < 4; j++) y[i + j] += 1;", "inout", ["N + 3"], False),
        ("put(y, i * n + i);", "out", ["N", "N"], False),
        ("#if ADDS\ny[i] += 1;\n#else\ny[i] = 1;\n#endif", "inout", ["N"], False),
        ("memset(y, 0, 4 * n); y[i] += 1;", "out", ["N"], True),
        ('asm("ex2.approx.f32 %0, %1;" : "=f"(y[i]) : "f"(x[i]));', "out", ["N"], False),
        ("elsewhere(y);", "out", ["N"], True),
        ("((float4 *)y)[i].x = 1;", "out", ["N"], True),
    ],
)
def test_an_arrays_role_and_shape_follow_from_its_indices(tmp_path, body, role, shape, is_guess):
    draft = cuda(tmp_path, body, "__device__ void put(float *to, int at) { to[at] = 1; }")
    assert args_of(draft)["y"] == {"role": role, "type": "float32", "shape": shape}
    assert ("args.y" in draft.remarks) == is_guess


@pytest.mark.parametrize("name", ["k.c", "k.cpp"])
@pytest.mark.parametrize(
    "head",
    [
        "EXPORT void k(float *MY_RESTRICT y, unsigned long long n)",
        "__attribute__((hot)) void k(float *__restrict__ const y, size_t n)",
        "void k(__attribute__((aligned(64))) float y[], const uint64_t n)",
        "void k(float *__attribute__((aligned(64))) y, size_t n)",
    ],
)
def test_qualifiers_and_attributes_do_not_hide_a_parameter(tmp_path, name, head):
    draft = drafted(tmp_path, f"{head} {{ for (int i = 0; i < n; i++) y[i] = 1; }}", name)
    assert args_of(draft) == {
        "y": {"role": "out", "type": "float32", "shape": ["N"]},
        "n": {"type": "uint64", "value": "N"},
    }


def test_indices_into_another_array_get_its_range(tmp_path):
    draft = cuda(tmp_path, "y[at[i]] = 1;", parameters="float *y, const int *at, int n, int m")
    assert args_of(draft)["at"]["range"] == [0, "M - 1"]


def test_a_macro_that_changes_an_arguments_type_is_fixed(tmp_path):
    before = "#if BITS == 32\ntypedef float real;\n#elif BITS == 64\ntypedef double real;\n#endif"
    draft = cuda(tmp_path, "y[i] = x[i];", before, "real *y, const INPUT *x, int n")
    assert draft.keys["kernel"]["cuda"]["macros"] == {"BITS": 32, "INPUT": "'float'"}
    assert list(draft.keys["knobs"]) == ["BLOCK"]


QUANTISED = """#include <cstdint>
#define GROUP 8
namespace ops {
typedef struct { float d; uint8_t codes[GROUP]; } block;
struct alignas(16) Sizes { int rows, groups; float scale; };
float levels[256];
const float given[] = {1, 2};
template <typename T, int STEP = 2>
void unpack(T *y, const block *w, Sizes s) {
    for (int r = 0; r < s.rows; r++)
        for (int g = 0; g < s.groups; g++) {
            const block *b = w + r * s.groups + g;
#pragma GCC unroll 2
            for (int j = 0; j < GROUP; j += STEP)
                for (int e = j; e < j + STEP; e++)
                    y[(r * s.groups + g) * GROUP + e] =
                        s.scale * b->d * levels[b->codes[e]] * given[0];
        }
}
}
"""


@pytest.mark.slow
def test_structs_tables_and_templates_are_drafted_and_run(fleet, tmp_path):
    (tmp_path / "unpack.cpp").write_text(QUANTISED)
    report = fleet.json("init", tmp_path / "unpack.cpp", "--entry", "unpack<double>")
    assert report["knobs"] == {"STEP": [1, 2, 4, 8]}
    answer = "return {'y': (1.5 * w['d'][..., None] * levels[w['codes']]).reshape(-1)}  #"
    edit(tmp_path / "reference.py", "raise", answer)
    edit(tmp_path / "task.toml", "baseline =", "tolerance = 1e-6\nbaseline =")
    (trial,) = fleet.json("check", tmp_path, "--shape", "ROWS=3,GROUPS=5", *QUICK_FLAGS)
    assert (trial["status"], trial["config"]) == ("ok", {"STEP": 2})


STENCIL = (
    "x = x_old; x_new[1:-1, 1:-1] = "
    "(x[1:-1, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[:-2, 1:-1] + x[2:, 1:-1]) / 5; "
    "return {'x_new': x_new}"
)
CONVOLUTION = (
    "from numpy.lib.stride_tricks import sliding_window_view as windows; "
    "return {'output': (windows(input, d_filter.shape) * d_filter).sum(axis=(2, 3))}"
)
SUM = "return {'partial': values.sum(dtype='float64')}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "answer", "flags"),
    [
        ("reduction.cu", SUM, ["--shape", "N=4096"]),
        ("reduction.cl", SUM, ["--shape", "N=4096"]),
        ("convolution.cu", CONVOLUTION, []),
        ("stencil.cu", STENCIL, []),
        ("stencil.cl", STENCIL, []),
        ("matmul.cu", "return {'C': A.astype('float64') @ B}", []),
        ("vector_add.cu", "return {'c': a + b}", ["--shape", "N=999"]),
        ("vector_add.cpp", "return {'c': a + b}", ["--shape", "N=999"]),
    ],
)
def test_a_kernel_written_for_kernel_tuner_reaches_a_winner_once_it_has_a_reference(
    fleet, tmp_path, selector_for, file, answer, flags
):
    source, folder = ROOT / "examples" / "kernel-tuner" / file, tmp_path / "task"
    device = selector_for(BACKENDS[source.suffix])
    fleet("init", source, "--to", folder)
    edit(folder / "reference.py", "raise", f"{answer}  #")
    report = fleet.json("tune", folder, "--budget", 3, "--device", device, *flags, *QUICK_FLAGS)
    assert (report["outcome"], len(report["winners"])) == ("searched", 1)


@pytest.mark.slow
@settings(QUICK, max_examples=100, phases=[Phase.generate])
@given(st.sampled_from(sorted((ROOT / "examples" / "kernel-tuner").glob("*.c*"))), st.data())
def test_a_damaged_source_is_drafted_or_refused(tmp_path_factory, source, data):
    words = re.findall(r"\w+|\s+|.", source.read_text())
    for _ in range(data.draw(st.integers(1, 4))):
        places = st.integers(0, len(words) - 1)
        words[data.draw(places)] = data.draw(st.sampled_from(["", words[data.draw(places)], "0"]))
    with suppress(InputError):
        draft = drafted(tmp_path_factory.mktemp("k"), "".join(words), source.name)
        assert tomllib.loads(draft.toml())["args"] == draft.keys["args"]


PAIR = "typedef struct { char m; float v; } P;"


@pytest.mark.parametrize(
    ("name", "text", "layout"),
    [
        ("k.c", "typedef struct { char m; _Alignas(8) float v; } P;", (8, 16)),
        ("k.cpp", "#define A 16\nstruct alignas(32) P { char m; alignas(A) float v; };", (16, 32)),
        ("k.c", "typedef struct { char m; float v __attribute__((aligned(8))); } P;", (8, 16)),
        ("k.c", "typedef struct { char m; float v; } __attribute__((aligned(16))) P;", (4, 16)),
        ("k.cu", "struct P { float m; float4 v; };", (16, 32)),
        ("k.cu", "struct P { float m; double4 v; };", (16, 48)),
        ("k.cl", "typedef struct { float m; float8 v; } P;", (32, 64)),
        ("k.c", f"#pragma pack(push, 1)\n{PAIR}\n#pragma pack(pop)", (1, 5)),
        ("k.cpp", f'_Pragma("pack(1)") {PAIR}', (1, 5)),
        ("k.c", f"#pragma pack(push, 1)\n#pragma pack(pop)\n{PAIR}", (4, 8)),
        ("k.c", f"#pragma pack(2)\n{PAIR}", None),
        ("k.c", "typedef struct { char m; _Alignas(double) float v; } P;", None),
        ("k.c", "typedef struct { char m; float v __attribute__((packed)); } P;", None),
        ("k.c", "typedef struct { char m; union { int a, b; }; float v; } P;", None),
        ("k.cpp", "struct B { int b; }; struct P : B { char m; float v; };", None),
    ],
)
def test_a_structs_layout_is_right_or_marked_as_a_guess(tmp_path, name, text, layout):
    kernel = {"k.cu": "__global__", "k.cl": "kernel"}.get(name, "")
    draft = drafted(tmp_path, f"{text}\n{kernel} void k(P *y) {{ y[0].m = A1; }}", name)
    assert draft.remarks.get("types.P", "").startswith("guess") == (layout is None)
    if layout:
        (tmp_path / "task.toml").write_text(draft.toml())
        (tmp_path / "reference.py").write_bytes(draft.files["reference.py"])
        task = load_task(tmp_path)
        (y,) = task.problem(task.spec.shapes[0]).arguments
        assert (y.members[1].offset, y.item_bytes) == layout


SGEMM = """void k(int M, int N, int K, const float *A, int lda, const float *B, int ldb,
float *C, int ldc) { for (int i = 0; i < M; i++) for (int k = 0; k < K; k++)
for (int j = 0; j < N; j++) C[i * ldc + j] += A[i * lda + k] * B[k * ldb + j]; }"""


def test_leading_dimensions_become_strides_and_the_check_shapes_sizes_differ(tmp_path):
    draft = drafted(tmp_path, SGEMM)
    found = {name: (a["shape"], a["strides"]) for name, a in args_of(draft).items() if "shape" in a}
    assert found == {
        "A": (["M", "K"], ["LDA", "1"]),
        "B": (["K", "N"], ["LDB", "1"]),
        "C": (["M", "N"], ["LDC", "1"]),
    }
    (shape,), (other,) = draft.keys["shapes"], draft.keys["check_shapes"]
    assert set(shape.values()) == {1024}
    assert len(set(other.values())) == 6
    assert draft.keys["rules"] == ["K <= LDA", "N <= LDB", "N <= LDC"]
    assert all(other[width] < other[pitch] for width, pitch in [("K", "LDA"), ("N", "LDC")])


def test_an_array_with_clamped_indices_has_the_shape_of_another_of_its_pitch(tmp_path):
    body = "int r = blockIdx.y; if (r < m) y[r * pitch + i] = x[clamp(r) * pitch + clamp(i)];"
    args = args_of(cuda(tmp_path, body, "", "float *y, const float *x, int n, int m, int pitch"))
    assert (args["x"]["shape"], args["x"]["strides"]) == (["M", "N"], ["PITCH", "1"])


def test_a_loop_over_whole_tiles_reaches_the_size_that_they_divide(tmp_path):
    body = "for (int t = 0; t < k / TILE; t++) y[i] += x[(TILE * t + threadIdx.y) * n + i];"
    draft = cuda(tmp_path, body, "", "float *y, const float *x, int n, int m, int k")
    assert args_of(draft)["x"]["shape"] == ["K", "N"]


@pytest.mark.parametrize(
    ("threads", "step", "block", "how"),
    [
        ("SPAN", "t[l] += t[l + k]", "SPAN", "sum"),
        ("64", "t[l] = fmax(t[l], t[l + k])", "64", "max"),
        ("SPAN", "t[l] = fmin(t[l + k], t[l])", "SPAN", "min"),
    ],
)
def test_a_tree_reduction_shows_its_block_and_its_operation(tmp_path, threads, step, block, how):
    text = f"""kernel void k(global const float *x, global float *part, local float *t, int n) {{
    int l = get_local_id(0);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) t[l] = fmax(x[i], 0);
    for (int k = {threads} / 2; k > 0; k >>= 1) if (l < k) {step};
    if (l == 0) part[get_group_id(0)] = t[0]; }}"""
    draft = drafted(tmp_path, text, "k.cl")
    assert draft.keys["kernel"]["opencl"]["block"] == [block]
    assert f"part.{how}(axis=0" in draft.files["reference.py"].decode()


def test_the_step_of_a_loop_of_fixed_length_divides_it(tmp_path):
    body = "#if SPLIT\nfor (int j = 0; j < QK / 2; j += STEP) y[i] += j;\n#endif"
    assert cuda(tmp_path, body, "#define QK 32").keys["knobs"]["STEP"]["values"] == [1, 2, 4, 8, 16]


@pytest.mark.parametrize(("name", "kernel"), [("k.cpp", ""), ("k.cu", "__global__")])
def test_a_name_from_std_is_no_knob(tmp_path, name, kernel):
    head = "#include <iostream>\nusing namespace std;\n"
    text = f"{head}{kernel} void k(float *y) {{ cout << STEP << hex << endl; }}"
    assert list(drafted(tmp_path, text, name).keys["knobs"]) == ["STEP"]

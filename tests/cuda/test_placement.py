"""Where matrices live on the device cuda, when they cross, and who may write them."""

import importlib.util
import io
import re

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.simd import units
from script_cases import ON_GPU, cuda_device, error_of, output_of

needs_stand_in = pytest.mark.skipif(ON_GPU, reason="it looks into the stand-in for CuPy")
GRID = np.arange(12.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def cupy():
    with cuda_device() as module:
        yield module


@pytest.fixture
def it():
    return dp.Interpreter("cuda", stdout=io.StringIO(), profile=True)


def transfers(interpreter):
    """(line, count, destination, bytes) for each that the profile shows."""
    found = [
        (int(row.split()[0].split(":")[1]), int(count), place, int(size))
        for row in interpreter.profile_report().splitlines()
        for count, place, size in re.findall(r"(\d+) transfers? to (\w+) \((\d+) B\)", row)
    ]
    return sorted(found, key=lambda each: each[0])


LOOP = """W = rand(4, 4, -1.0, 1.0, 1, 7);
for (i in 1:5) {
    H = relu(affine(X, W, W[0, ])) * 2 - mean(X, 1) / as.f32(X + 1);
    H[0, ] = aggMax(H, 1); H[1, 1] = 3; H[idxMax(H, 0)[0:1, ] * 0, ] = 0;
    G = order(cbind(H, t(t(H))), 0, true, false)[[H[, 0] > -100, ]][, 0:4];
    W = W - 0.01 * solve(syrk(G) + diagMatrix(fill(1.0, 4, 1)), t(X) @ cumSum(G ^ 3));
    if (sum(W) > 1e300) stop();
}
print(W);"""


def test_a_loop_moves_its_inputs_once_and_its_output_once(it, cupy):
    it["X"] = GRID
    it.run(LOOP)
    # A 1x1 position counts as a scalar, so it comes home each time round.
    assert transfers(it) == [
        (1, 1, "cuda", 128),
        (3, 1, "cuda", 96),
        (4, 5, "host", 40),
        (9, 1, "host", 128),
    ]
    if not ON_GPU:
        moved = [each for each in cupy.TRANSFERS if each[1] not in ((1, 1), (2, 2))]
        assert moved == [("up", (4, 4)), ("up", (3, 4)), ("down", (4, 4))]
    assert np.allclose(it["W"].get(), dp.run(LOOP, {"X": GRID}, stdout=io.StringIO())["W"])


def test_network_layers_stay_on_the_device(it):
    it.run("""X = fill(0.5, 2, 32); W = fill(0.25, 2, 18); v = fill(1.0, 2, 1);
        C, h, w = conv2d(X, W, 2, 2, 4, 4, 3, 3, 1, 1, 1, 1, v);
        B, m, s, mu, inv = batch_norm2d_train(biasAdd(C, v), v, v, v, v, 1e-5, 0.1);
        P, h, w = max_pool2d(relu(B), 2, 2, 4, 4, 2, 2, 2, 2, 0, 0);
        D = max_pool2d_backward(B, softmax(P), 2, 2, 4, 4, 2, 2, 2, 2, 0, 0);
        D, dg, db = batch_norm2d_backward(mu, inv, C, relu_backward(B, D), v, 1e-5);
        dW = conv2d_backward_filter(X, D, 1, 1, 1, 1, 2, 2, 4, 4, 2, 2, 3, 3);
        dX = conv2d_backward_data(W, D, 1, 1, 1, 1, 2, 2, 4, 4, 2, 2, 3, 3);""")
    assert transfers(it) == []
    assert it["dX"].shape == (2, 32)


def test_the_short_forms_and_their_gradients_stay_on_the_device(it):
    it.run("""
        def loss(W, X, v) {
            Y = batch_norm2d(conv2d_transpose(conv2d(X, W, v), W, v, 2), v, v);
            Y = upsample2d(max_pool2d(Y, 2, dilation=2, ceilMode=true), 2.5, "bilinear");
            Y = avg_pool2d(Y, 2, 1, 1, countIncludePad=false);
            return sum(adaptive_avg_pool2d(Y, 4) * adaptive_max_pool2d(Y, 4));
        }
        X = reshape(fill(0.5, 2, 50), 2, 2, 5, 5);
        G = grad(loss, reshape(fill(0.25, 2, 18), 2, 2, 3, 3), X, fill(1.0, 2, 1));""")
    assert [each for each in transfers(it) if each[2] == "host"] == []
    assert it["G"].shape == (2, 18)


def test_what_has_no_kernel_crosses_and_comes_back(it):
    it.run("""X = fill(2.0, 2, 2) + diagMatrix(fill(1.0, 2, 1));
        L = cholesky(X);
        F = as.frame(X);
        G = rbind(F, F)[[fill(1, 4, 1), ]];
        S = as.str(L);""")
    assert transfers(it) == [
        (2, 1, "host", 32),
        (2, 1, "cuda", 32),
        (4, 1, "host", 32),
        (5, 1, "host", 32),
    ]
    assert isinstance(it["S"], np.ndarray)


def test_a_hint_names_a_kernel_of_either_side(it):
    call = "(fill(1.0, 1, 9), fill(1.0, 1, 4), 1, 1, 3, 3, 2, 2, 1, 1, 0, 0);"
    it.run(f"A, h, w = conv2d::naive{call}\nB = abs::reference(A);\nC = abs::cupy(B);")
    assert it["C"].tolist() == [[4] * 4]
    assert transfers(it) == [(2, 1, "host", 32), (2, 1, "cuda", 32)]
    assert "it has: cuda, cupy, reference" in error_of("abs::none([1]);", device="cuda").message


@pytest.mark.skipif(not units.host(), reason="the CPU's generated kernels need llvmlite")
@pytest.mark.parametrize(
    ("targets", "kernel", "arguments"),
    [
        ("R, h, w", "conv2d::winograd", "X, W, 4, 16, 32, 32, 3, 3, 1, 1, 1, 1"),
        ("R, h, w", "conv2d::sparse", "X, W, 4, 16, 32, 32, 3, 3, 1, 1, 1, 1"),
        ("R", "conv2d_backward_filter::sparse", "X, X, 1, 1, 1, 1, 4, 16, 32, 32, 16, 16, 3, 3"),
        ("R, h, w", "max_pool2d::generated", "X, 4, 16, 32, 32, 2, 2, 2, 2, 0, 0"),
        ("R", "relu::generated", "X"),
    ],
)
def test_a_hint_for_a_generated_kernel_crosses_and_comes_back(it, targets, kernel, arguments):
    script = f"""X = rand(4, 16384, -1.0, 1.0, 0.5, 1); W = rand(16, 144, -1.0, 1.0, 1, 2);
        {targets} = {kernel}({arguments});"""
    it.run(script)
    assert kernel in it.profile_report()
    assert [place for line, _, place, _ in transfers(it) if line == 2] == ["host", "cuda"]
    assert np.array_equal(it["R"].get(), dp.run(script)["R"])


@pytest.mark.skipif(not importlib.util.find_spec("scipy"), reason="it needs SciPy")
@pytest.mark.parametrize("source", ["S", 'readMatrix("m.mtx")', "ctable([6, 2099], [8, 2099])"])
def test_what_the_cpu_holds_sparse_is_dense_on_the_device(it, cupy, source, tmp_path, monkeypatch):
    from scipy.sparse import coo_array

    monkeypatch.chdir(tmp_path)
    header = "%%MatrixMarket matrix coordinate real general\n"
    (tmp_path / "m.mtx").write_text(f"{header}2100 2100 2\n7 9 1\n2100 2100 1\n")
    host = dp.Interpreter("cpu")
    for each in (host, it):
        each["S"] = coo_array(([1.0, 1.0], ([6, 2099], [8, 2099])))
        each.run(f"X = {source}; X[6, 9] = 5; R = X[6:7, 7:10] * 2;")
    assert (host.peek("X").is_sparse, it.peek("X").is_sparse) == (True, False)
    assert isinstance(it.peek("R").storage.array, cupy.ndarray)
    assert it["R"].tolist() == host["R"].tolist() == [[0, 2, 10]]


@pytest.mark.parametrize("shape", [(50, 3), (3, 50), (1, 90), (90, 1), (0, 90)])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda x: x[::-1, ::-1]])
def test_a_large_matrix_goes_up_in_pieces(it, cupy, monkeypatch, shape, layout):
    monkeypatch.setattr("daphne_kernels.cuda.backend._UPLOAD_BYTES", 100)
    it["X"] = cells = layout(np.random.default_rng(0).random(shape))
    assert np.array_equal(it.eval("X * 2").get(), cells * 2)
    if not ON_GPU:
        pieces = [np.prod(size) for way, size in cupy.TRANSFERS if way == "up" and size != (2, 2)]
        assert (sum(pieces), max(pieces) * 8 <= 100) == (cells.size, True)


@pytest.mark.parametrize("name", ["sum", "mean", "aggMin", "aggMax"])
def test_a_lone_column_aggregate_is_our_reduction(it, name):
    cells = np.random.default_rng(0).integers(-99, 99, (3000, 2)).astype(float)
    it["X"] = cells
    assert np.array_equal(
        it.eval(f"{name}(X, 1)").get(), dp.run(f"R = {name}(X, 1);", {"X": cells})["R"]
    )
    assert f"{name}::cuda" in it.profile_report()


def test_a_copy_on_the_other_side_never_outlives_a_write():
    script = """X = fill(1, 1, 2); print(X); X[0, 0] = 2; print(X);
        Y = [1, 1]; print(sum(Y)); Y[0, 0] = 2; print(sum(Y)); Y[1, 0] = 5; print(Y[1, 0] + 0);"""
    assert output_of(script, device="cuda") == output_of(script)


@pytest.mark.parametrize("alias", ["X", "+X", "t(t(X))", "reshape(X, 2, 4)", "X[0:2, ]"])
@pytest.mark.parametrize(("written", "kept"), [("X", "Y"), ("Y", "X")])
def test_a_write_leaves_every_alias_alone(it, alias, written, kept):
    it.run(f"X = fill(1.0, 2, 4); Y = {alias}; {written}[0, 0] = 9; {written}[[1, 1], ] = 7;")
    assert (it.eval(f"sum({kept})"), it.eval(f"sum({written})")) == (8, 40)


def test_an_unshared_matrix_is_written_in_place_and_handed_over(it, cupy):
    it.run("X = fill(1.0, 200, 100);")
    address = it.peek("X").storage.array.data.ptr
    it.run("for (i in 0:9) X[i, 1] = i; X[0:2, ] = X[5:7, ];")
    result = it.take("X")
    assert isinstance(result, cupy.ndarray)
    assert result.data.ptr == address
    assert result.get()[:3, 1].tolist() == [5, 6, 2]


class Tensor:
    """Another library's tensor, which owns its memory."""

    def __init__(self, array):
        self.array, self.host = array, getattr(array, "host", None)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("lend", [lambda array: array, Tensor])
@pytest.mark.parametrize("view", ["X", "t(X)", "reshape(X, 100, 200)", "X[0:150, ]"])
def test_device_inputs_are_borrowed(it, cupy, lend, view):
    lent = cupy.zeros((200, 100))
    it["X"] = lend(lent)
    assert it.peek("X").storage.array.data.ptr == lent.data.ptr
    it.run("def f(A) { A[0, 0] = 1; return A; }")
    it.run(f"Y = {view}; X = 0; Z = f(Y) + 1; Y[1, 1] = 2;")
    assert it.call("sum", it.call("pow", lend(lent), 0.0)) == lent.size
    assert not lent.get().any()
    assert transfers(it) == []


@pytest.mark.parametrize("on_device", [False, True])
def test_the_callers_later_writes_show_through(cupy, on_device):
    stdout, lent = io.StringIO(), (cupy if on_device else np).zeros((1, 1))
    it = dp.Interpreter("cuda", stdout=stdout)
    it.register("bump", lambda: lent.fill(lent.item() + 1))
    it["X"] = lent
    show = "print(sum(X) + as.scalar(X));"
    it.run(show)
    lent.fill(1)
    it.run(show + "bump();" + show)
    assert stdout.getvalue().split() == ["0", "2", "4"]


def test_results_are_the_callers_own_device_arrays(it, cupy):
    it.update(X=cupy.asarray(GRID), H=GRID)
    it.run("L = [1, 2]; M = X + 0; all = createList(X, H);")
    for result in (it["X"], it["H"], it["L"], it["M"], it.eval("t(X)"), *it["all"]):
        assert isinstance(result, cupy.ndarray)
        result.fill(-1)
    assert it.eval("sum(X) + sum(H) + sum(L) + sum(M)") == 3 * GRID.sum() + 3


def test_python_functions_get_device_arrays_and_kernels_get_numpy(it, cupy):
    kept, seen = cupy.ones((2, 2)), []
    it.register("swap", lambda array: seen.append(type(array)) or kept)
    it.register_kernel("exp", "mine", lambda cells: seen.append(type(cells)) or cells + 1)
    it.run("Y = swap([1.0]); Z = exp(Y);")
    kept.fill(5)
    assert seen == [cupy.ndarray, np.ndarray]
    assert (it.eval("sum(Y)"), it.eval("sum(Z)")) == (4, 8)


def test_device_inputs_of_other_shapes_and_types(it, cupy):
    it.update(batch=cupy.ones((2, 3, 4, 5)), column=cupy.ones(3), one=cupy.ones(()))
    assert (it["batch"].shape, it["column"].shape, it["one"]) == ((2, 60), (3, 1), 1)
    assert it.call("abs", cupy.ones(2, np.float16)).dtype == np.float32
    with pytest.raises(dp.DaphneError, match="unsupported type int16"):
        it["X"] = cupy.ones(2, np.int16)
    with pytest.raises(dp.DaphneError, match="cannot be shared") as caught:
        dp.Interpreter("cpu")["X"] = cupy.ones(2)
    assert 'device="cuda"' in caught.value.hint


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("fill(1.0, 10^6, 10^6);", "needs 7,451 GiB of memory; the GPU has"),
        ("fill(true, 2^16, 2^15);", "fewer than 2^31 cells"),
        ("outerAnd(fill(true, 2^16, 1), fill(true, 1, 2^15));", "fewer than 2^31 cells"),
        ("fill(1.0, 2^40, 2^40);", "overflows 64 bits"),
    ],
)
def test_a_matrix_that_the_gpu_cannot_hold(script, message):
    error = error_of(script, device="cuda")
    assert (error.code, error.line) == ("too-large", 1)
    assert message in error.message


@needs_stand_in
@pytest.mark.parametrize("script", ["X + X;", "as.si64(X);", "Y = X; Y[0, 0] = 1;", "H + 1.0;"])
def test_running_out_of_memory_names_the_size(it, cupy, monkeypatch, script):
    it.update(X=cupy.ones((100, 100)), H=np.ones((100, 100)))
    monkeypatch.setattr(cupy.state, "free_bytes", 1000)
    with pytest.raises(dp.DaphneError, match=r"GPU is full.*80,000 bytes") as caught:
        it.run(script)
    assert (caught.value.code, caught.value.line) == ("too-large", 1)


@needs_stand_in
@pytest.mark.parametrize("script", ["order(X, 0, true, true);", "X[X, 0] = X;"])
def test_a_sort_without_room_names_a_size_too(it, cupy, monkeypatch, script):
    it["X"] = cupy.ones((100, 1))
    monkeypatch.setattr(cupy.state, "free_bytes", 1000)
    with pytest.raises(dp.DaphneError, match=r"GPU is full.*3,200 bytes"):
        it.run(script)


def test_the_hosts_memory_limits_only_what_comes_home(it, monkeypatch):
    monkeypatch.setattr("daphne_kernels.system.memory.UNCHECKED_BYTES", 100)
    monkeypatch.setattr("daphne_kernels.system.memory.available_bytes", lambda: 0)
    it.run("X = as.f32(fill(1.0, 9, 9)) + 1; Y = X; Y[0, 0] = 1; Z = order(Y, 0, true, false);")
    with pytest.raises(dp.DaphneError, match="is available"):
        it.run("print(Z);")


@needs_stand_in
def test_now_and_the_profiler_wait_for_the_gpu(it, cupy):
    plain, start = dp.Interpreter("cuda"), cupy.state.waits
    plain.run("X = fill(1, 2, 2) + 1;")
    assert cupy.state.waits == start
    plain.run("t = now();")
    assert cupy.state.waits == start + 1
    it.run("X = fill(1, 2, 2) + 1;")
    assert cupy.state.waits > start + 1

"""A replayed call means what the evaluator's does."""

import gc
import io
import os
import queue
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_data
from daphne_kernels.simd.runtime import tasks
from daphne_kernels.simd.schedule.sequence import LaunchSequence
from daphne_kernels.system import threads
from daphne_py.graph.replay import cache
from daphne_py.runtime import replay
from random_networks import Network
from script_cases import cuda_device

LAYERS = "def layers(W, X) { return relu(linear(X, W)); }\n"
CELLS = np.random.default_rng(0)
W, X = (CELLS.normal(size=shape).astype(np.float32) for shape in ((8, 8), (3, 8)))


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(replay, "FEWEST_CELLS", 0)


@pytest.fixture(autouse=True)
def nothing_compiled_for_the_evaluator(monkeypatch):
    for operation in (conv2d, conv2d_backward_data):
        kernels = [each for each in operation.kernels if each.name in ("depthwise", "naive")]
        monkeypatch.setattr(operation, "kernels", tuple(kernels))


def started(source, *device, **options):
    """`V` is borrowed, and `W` the script's own."""
    it = dp.Interpreter(*device, stdout=io.StringIO(), stderr=io.StringIO(), **options)
    it.update(V=W.copy(), X=X)
    it.run("W = V;")
    it.run(LAYERS + source)
    return it


def replayer(it):
    return it._session.machine.stack.replays.replayer


def replayed(it):
    """The names of the functions that have a program."""
    plans = replayer(it).plans.entries.items() if replayer(it) else ()
    return {key[0][0][0].routines[0].function.node.name for key, (plan, _) in plans if plan.code}


def kernels(it):
    return [step.kernel for step in it._profiler._steps if len(step.places) > 1]


def storage(it, name):
    return it._session.env[it._session.slots[name]].storage


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bound = 1e-12 if found.dtype == np.float64 else 1e-5
    assert np.linalg.norm(found - expected) <= bound * np.linalg.norm(expected)


def with_network(network, *device, **options):
    it = dp.Interpreter(*device, **options)
    it.update(Q=network.weights, X=network.input)
    it.run(f"P = Q; {network.source}")
    return it


@pytest.mark.parametrize("seed", [1, 2])
def test_random_networks(seed):
    network = Network(seed, steps=5)
    it, plain = with_network(network), with_network(network, jit=False)
    first = it.eval("net(P, X)")
    assert replayed(it) == {"net"}
    for call in ("net(P, X)", "net(Q, X)"):
        for found, again, expected in zip(first, it.eval(call), plain.eval(call), strict=True):
            assert_close(found, expected)
            assert found.tobytes() == again.tobytes()
    for name, cells in network.weights.items():
        cells *= 1.25
        for each in (it, plain):
            each.run(f'P["{name}"][0, 0] = 1.5;')
    for call in ("net(P, X)", "net(Q, X)"):
        for found, expected in zip(it.eval(call), plain.eval(call), strict=True):
            assert_close(found, expected)


def test_a_random_network_on_the_device():
    network = Network(3, steps=1)
    expected = with_network(network, jit=False).eval("net(P, X)")
    with cuda_device():
        it = with_network(network, "cuda")
        for _ in range(2):
            for found, wanted in zip(it.eval("net(P, X)"), expected, strict=True):
                assert_close(found.get(), wanted)
        assert replayed(it) == {"net"}


def test_the_device_runs_one_kernel_after_a_layer_and_sees_new_weights():
    source = "def f(W, X) { return sigmoid(batch_norm2d(X, W, W, W, W * W) + X); } W = W[0, ];"
    plain = started(source, jit=False)
    with cuda_device():
        it = started(source, "cuda", profile=True)
        for change in ("", "W[0, 1] = 3;"):
            it.run(change), plain.run(change)
            assert_close(it.eval("f(W, X)").get(), plain.eval("f(W, X)"))
        assert kernels(it) == ["fuse::fused"]


def test_derived_weights_die_with_a_write_and_activations_get_none():
    it = started("def f(W, X) { return layers(W * 2.0f, X); } Y = X + 0.0f; f(W, Y);")
    assert not hasattr(storage(it, "Y"), "keeper")
    kept = [weakref.ref(result) for _, result in storage(it, "W").keeper.values()]
    address = storage(it, "W").array.ctypes.data
    it.run("W[0, 0] = 7;")
    assert storage(it, "W").array.ctypes.data == address
    assert kept
    assert not any(each() is not None for each in kept)
    assert_close(it.eval("f(W, Y)"), np.maximum(X @ (2 * it["W"].T), 0))


def test_weights_in_large_containers_change_and_are_let_go():
    it = started("""
        def f(P, L, X) { for (i in 0:19) X = relu(linear(X, P["w" + i] * L[i])); return X; }
        P = dict(); L = createList();
        for (i in 0:19) { P["w" + i] = abs(W) / 8.0f; L = append(L, W * 0.0f + 1.0f); }
        first = f(P, L, X + 9.0f);
    """)
    for change, factor in (("L[3] = L[3] * 2.0f;", 2), ('P["w5"] = P["w5"] * 4.0f;', 8)):
        it.run(change)
        assert (it.eval("f(P, L, X + 9.0f)") == factor * it["first"]).all()
    member = weakref.ref(it._session.env[it._session.slots["L"]].member(0).to_host())
    it.run('L = 0; P["w0"] = W;')
    assert member() is None


@pytest.mark.parametrize("write", ["A", "B", "C", "D", 'E["y"]', 'E["w"]', "F[0]", "X"])
def test_results_that_alias_keep_value_semantics(write):
    source = f"""
        def f(W, X, L) {{
            Y = layers(W, X);
            return Y, reshape(Y, 1, -1), X, [1.0, 2.0], dict("y", Y, "w", t(W), "n", 2), L;
        }}
        X = X + 0.0f; L = createList(W);
        A, B, C, D, E, F = f(W, X, L);
        {write}[0, 0] = 99;
        for (each in createList(A, B, C, D, E["y"], E["w"], F[0], X, W, L[0], E["n"]))
            print(sum([0] + (each == 99)));
        A, B, C, D, E, F = f(W, X, L);
        print(sum(A == 99) + sum(D == 99));
    """
    it, plain = started(source), started(source, jit=False)
    assert replayed(it) == {"f"}
    assert output(it).count("1") == 1
    assert output(it) == output(plain)


def output(it):
    return it._session.machine.context.stdout.getvalue()


def test_a_result_can_be_fed_back_and_written_in_place():
    source = "for (i in 1:3) { X = layers(W, X); X[0, 0] = i; }"
    it = started(source)
    assert_close(it["X"], started(source, jit=False)["X"])
    it.run("X = layers(W, X);")
    assert storage(it, "X").is_writable()


@pytest.mark.parametrize(
    "statement",
    [
        'if (nrow(X) > 0) print("once");',
        "if (nrow(X) > 0) t = now();",
        "if (sum(X) > 1000) X = X * 2.0f;",
        "X = X + 0.0f * rand(3, 8, 0.0f, 1.0f, 1.0, -1);",
        "X[0, 0] = 1;",
        "for (i in 1:100000) t = i;",
        "i = 0; while (i < 40000) i = i + 1;",
        "if (nrow(X) > 0) X = outside(X);",
    ],
)
def test_what_acts_or_needs_cells_is_left_to_the_evaluator(statement):
    found, calls = [], []
    for jit in (True, False):
        it = started("", jit=jit)
        it.register("outside", lambda cells: calls.append(1) or cells)
        it.run(f"def f(W, X) {{ {statement} return layers(W, X) * 2.0f; }} f(W, X); Y = f(W, X);")
        found.append(it)
    assert replayed(found[0]) == {"layers"}
    assert_close(found[0]["Y"], found[1]["Y"])
    assert output(found[0]) == output(found[1])
    assert len(calls) in (0, 4)


@pytest.mark.parametrize(
    "result",
    [
        "sqrt(-1.0f - Y)",
        "linear(Y, W[, 0:3])",
        "W[as.si64(Y[, 0]) + 8, ]",
        "take(W, 1, as.si64(Y[, 0]) - 99)",
        "embedding(floor(Y[, 0]) + 0.5f, W)",
        "as.si64(Y) / 0",
        "expand(reshape(Y, 1, 24), 2 ^ 57, 24)",
        "linear(Y, sqrt(W))",
        "conv2d::depthwise(reshape(Y, 3, 8, 1, 1), reshape(W, 8, 8, 1, 1))",
    ],
)
@pytest.mark.parametrize("returned", ["Z", "Y"])
def test_errors_are_the_evaluators(result, returned):
    reports = []
    for jit in (True, False):
        it = started(
            f"def g(W, Y) {{\n Z = {result};\n return {returned}; }}\n"
            "def f(W, X) { return g(W, layers(W, X)); }",
            jit=jit,
        )
        for _ in range(2):
            with pytest.raises(dp.DaphneError) as caught:
                it.run("f(W, X);")
            reports.append(str(caught.value))
    assert len(set(reports)) == 1
    assert "in `g`" in reports[0]


def test_a_warning_is_given_once_and_does_not_stop_replay():
    it = started("def f(W, X) { return layers(W, X) + 2 ^ -1; } f(W, X); f(W, X);")
    assert it._session.machine.context.stderr.getvalue().count("negative power") == 1
    assert replayed(it) == {"f"}


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal to a thread")
def test_ctrl_c_stops_a_replay_with_all_its_threads_and_leaves_it_usable(monkeypatch):
    monkeypatch.setattr(tasks, "WORK_PER_CALL", 1000)
    monkeypatch.setattr(tasks, "_WORK_PER_THREAD", 1)
    source = "x = fill(0.5f, 4000, 8); before = x; first = layers(W, x);"
    it = started(source, threads=3)
    ((code, _),) = replayer(it).programs.entries.values()
    ((_, sequence, _),) = code.program.stages
    native, main = sequence.runner, threading.get_ident()
    begun, sent, inside, unfinished = queue.SimpleQueue(), threading.Event(), set(), []

    def watched(*arguments):
        """No thread gets beyond its first stretch of native code before the signal is sent."""
        inside.add(own := threading.get_ident())
        if own == main:
            begun.put(None)
        left = native(*arguments)
        while own == main:  # until the signal raises
            time.sleep(0.001)
        sent.wait()
        inside.remove(own)
        return left

    def send():
        begun.get()
        signal.pthread_kill(main, signal.SIGINT)
        sent.set()

    sequence.runner = watched
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=send, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            it.run("x = layers(W, x);")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert inside <= {main}
    sequence.runner = lambda *given: unfinished.append(left := native(*given)) or left
    assert (it["x"] == it["before"]).all()
    assert (it.eval("layers(W, x)") == it["first"]).all()
    assert sum(unfinished) > 3  # the threads come back to Python on the way


def test_ctrl_c_in_a_recording_is_not_remembered(monkeypatch):
    it = started("")
    with monkeypatch.context() as patch:
        patch.setattr(cache.Recording, "apply", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            it.run("layers(W, X);")
    assert_close(it.eval("layers(W, X)"), np.maximum(X @ W.T, 0))
    assert replayed(it) == {"layers"}
    assert gc.isenabled()


def test_redefining_a_callee_shows():
    it = started("def g(X) { return X; } def f(W, X) { return g(layers(W, X)); } Y = f(W, X);")
    it.run("def g(X) { return -X; }")
    assert (it.eval("f(W, X)") == -it["Y"]).all()


def test_positions_are_data():
    it = started("def f(W, at) { return layers(W, W[at, ]), take(relu(W), 1, at); }")
    for at in ([0, 7, -1], [3, 3, 2]):
        it["at"] = np.array(at)
        rows, columns = it.eval("f(W, at)")
        assert_close(rows, np.maximum(W[at] @ W.T, 0))
        assert (columns == np.maximum(W, 0)[:, at]).all()
    assert len(replayer(it).plans.entries) == 1


def test_new_scalars_share_a_program_and_unread_ones_a_plan():
    it = started("""
        def scaled(W, X, t) { return layers(W, X) * as.f32(t); }
        def unread(W, X, t) { return layers(W, X); }
    """)
    for step in (2.0, 0.0, -0.0, 5.0):
        found = it.eval("scaled(W, X, $t)", {"t": step})
        assert found.tobytes() == (it.eval("unread(W, X, $t)", {"t": step}) * step).tobytes()
    assert (len(replayer(it).plans.entries), len(replayer(it).programs.entries)) == (5, 2)


def test_a_growing_cache_stays_right_and_the_caches_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_ROOM", 40)
    monkeypatch.setattr("daphne_py.graph.replay.axes._LONG_HISTORY", 64)
    source = """
        def step(W, x, past) {
            past = rbind(past, layers(W, x));
            return attention(x, past[, :8], past, 2, causal=true), past;
        }
        x = X[0, ]; past = X[0:0, ]; earlier = past;
        for (i in 1:12) { earlier = past; x, past = step(W / 4.0f, x, past); }
        x, other = step(W, x, earlier);
    """
    it, plain = started(source), started(source, jit=False)
    for name in ("x", "past", "other"):
        assert_close(it[name], plain[name])
    assert replayed(it) == {"step"}
    assert len(replayer(it).programs.entries) < 8


def test_a_plain_residual_block_leaves_no_host_call():
    it = dp.Interpreter(profile=True)
    it.update(F=CELLS.normal(size=(8, 8, 3, 3)).astype(np.float32), I=np.ones((1, 8, 6, 6), "f4"))
    it.run("F = F + 0.0f; v = fill(1.0f, 8, 1);")
    it.run("""def unit(X, F, v) { return batch_norm2d(conv2d(X, F, pad=1), v, v, v, v); }
        def block(X, F, v) { return relu(unit(relu(unit(X, F, v)), F, v) + X); }
        block(I, F, v);""")
    assert {each.partition("::")[0] for each in kernels(it)} == {"copy", "fused_conv2d"}
    assert "replayed" in it.profile_report()
    ((code, _),) = replayer(it).programs.entries.values()
    assert [type(work) for _, work, _ in code.program.stages] == [LaunchSequence] * 4


def test_a_hint_is_obeyed():
    call = "conv2d::naive(reshape(X, 3, 8, 1, 1), reshape(W, 8, 8, 1, 1))"
    it = started(f"def f(W, X) {{ return relu({call}); }} Y = f(W, X);", profile=True)
    assert "conv2d::naive (host call)" in it.profile_report()
    assert_close(it["Y"], np.maximum(X @ W.T, 0))


def test_replay_stands_aside_for_small_data_and_without_the_jit(monkeypatch):
    assert "replayed" not in started("layers(W, X);", jit=False, profile=True).profile_report()
    monkeypatch.setattr(replay, "FEWEST_CELLS", 1000)
    assert not replayed(started("layers(W, X);"))


def test_two_threads_give_the_bits_of_one(monkeypatch):
    monkeypatch.setattr(tasks, "_WORK_PER_THREAD", 1)
    network = Network(1, steps=5)
    expected, bits = with_network(network, jit=False).eval("net(P, X)"), set()
    for team in (1, 2):
        monkeypatch.setattr(threads, "count", lambda team=team: team)
        it = with_network(network)
        for _ in range(10):
            results = it.eval("net(P, X)")
            bits.add(b"".join(each.tobytes() for each in results))
        assert replayed(it) == {"net"}
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found, wanted)
    assert len(bits) == 1

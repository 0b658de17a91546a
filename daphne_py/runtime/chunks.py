"""A worker process of `parfor`. It runs chunks of a loop's passes, and reports on each."""

import mmap
import os
import pickle
import signal
import socket
from dataclasses import replace
from multiprocessing.connection import Connection
from time import monotonic, perf_counter
from typing import Any

from daphne_kernels.system import threads
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.site import Context
from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.dependences import Tie
from daphne_py.resolve.last_uses import LastUses
from daphne_py.runtime.function_values import BuiltinValue, UserFunctionValue
from daphne_py.runtime.functions import CallStack, Overloads
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.parfor import transport, writes
from daphne_py.runtime.parfor.job import Code, Program
from daphne_py.runtime.parfor.sharing import Report
from daphne_py.runtime.process import script_settings
from daphne_py.runtime.session import Session
from daphne_py.runtime.statements import Statements, routine_of
from daphne_py.syntax import nodes
from daphne_py.values.compute import compute
from daphne_py.values.function import Function

_MOST_OUTPUT = 1 << 25  # characters that one chunk may hold back
_IDLE_SECONDS = 300
_LOOK_SECONDS = 0.25
_BOUNDS = ("first pass", "last pass", "step of passes")


class _HeldBack(Context):
    """Keeps the output for the driver."""

    def __init__(self) -> None:
        super().__init__()
        self.output: list[tuple[str, Any]] = []
        self.size = 0

    def _hold(self, method: str, text: str) -> None:
        self.size += len(text)
        if self.size > _MOST_OUTPUT:
            raise Tie("it prints too much to hold back")
        self.output.append((method, text))

    def write(self, text: str) -> None:
        self._hold("write", text)

    def write_aside(self, text: str) -> None:
        self._hold("write_aside", text)

    def warn(self, finding: DaphneError) -> None:
        if self.is_new(finding):
            self.output.append(("warn", finding))


class Runner:
    """One job, ready to run any of its chunks."""

    def __init__(self, parts: list[Any]) -> None:
        self.program: Program = transport.loads(parts[0])
        self.context = _HeldBack()
        self.machine = Machine(self.context, CallStack(), None, None, self.program.jit)
        self.machine.in_parfor, stack = True, self.machine.stack
        stack.depth = self.program.depth
        stack.meter.has_translated = stack.meter.has_compiled = True  # the loop repays loading them
        if self.program.split_bytes:
            self.context.compute, stack.replays = self._compute_unsplit, None
        self.session = Session(self.machine, self.program.threads)
        with script_settings(None):
            self._namespaces: list[tuple[dict[str, Overloads], Code]] = []
            self.functions = [
                Overloads(
                    [
                        routine_of(function, self.machine, code.bindings, self._namespace(code))
                        for function, code in overloads
                    ]
                )
                for overloads in self.program.functions
            ]
            self._build(transport.loads(parts[1], parts[2:], self._function))
        for namespace, code in self._namespaces:
            namespace.update({name: self.functions[at] for name, at in code.functions.items()})

    def _namespace(self, code: Code) -> dict[str, Overloads]:
        """Filled in last, since functions may name one another."""
        self._namespaces.append(({}, code))
        return self._namespaces[-1][0]

    def _function(self, named: Any) -> Function:
        name, number, span = named
        if number is None:
            return BuiltinValue(BUILTINS[name], self.context, span)
        return UserFunctionValue(name, self.functions[number], self.machine, span)

    def _compute_unsplit(self, site: Any, operation: Any, operands: Any, specs: Any) -> Any:
        for shape, value_type in specs:
            if (
                shape
                and shape[0] * shape[1] * value_type.dtype.itemsize >= self.program.split_bytes
            ):
                raise Tie("its matrices are large enough to be split among the workers")
        return compute(site, operation, operands, specs)

    def _build(self, variables: dict[str, Any]) -> None:
        program, bindings = self.program, self.program.code.bindings
        for name in program.written:
            if type(variables[name]) is writes.Blank:
                variables[name] = variables[name].made()
            variables[writes.marks_name(name)] = writes.no_marks(variables[name])
        marking = writes.Marking(program.written, bindings)
        start, stop, step = (nodes.Name(program.loop.span, name) for name in _BOUNDS)
        body = marking.statement(program.loop.body)
        loop = replace(program.loop, start=start, stop=stop, step=step, body=body)
        named = (node for node in nodes.walk([loop]) if isinstance(node, nodes.Name | nodes.Call))
        names = {*variables, *(node.name for node in named)}
        self.slots = {name: slot for slot, name in enumerate(sorted(names))}
        self.env = [variables.get(name) for name in self.slots]
        last_uses = LastUses([loop], bindings, kept=[*variables, *program.left_behind])
        last_uses.moved.difference_update(nodes.walk(marking.shared))
        functions = self._namespace(program.code)
        self.loop = Statements(self.machine, bindings, self.slots, functions, last_uses).build(loop)

    def report(self, chunk: range) -> bytes:
        context = self.context
        context.output, context.size = [], 0
        try:
            return transport.dumps(self._run(chunk))
        except DaphneError as error:
            if error.code != "too-large":  # the driver may have room, once it is alone
                return transport.dumps(Report(context.output, error, None, {}, {}))
            refusal = "there is too little memory for workers"
        except (Tie, pickle.PicklingError) as cause:
            refusal = str(cause)
        return transport.dumps(Report([], None, refusal, {}, {}))

    def _run(self, chunk: range) -> Report:
        program, env, slots, start = self.program, self.env, self.slots, perf_counter()
        for name, bound in zip(_BOUNDS, (chunk[0], chunk[-1], chunk.step), strict=True):
            env[slots[name]] = bound
        for name in program.left_behind:
            env[slots[name]] = None
        with script_settings(program.blas_threads):
            threads.limit.set(program.threads)
            self.session.started(lambda: self.loop(env))
        end = perf_counter()
        written = {
            name: writes.collect(env[slots[name]], env, slots[writes.marks_name(name)])
            for name in program.written
        }
        left = {n: env[slots[n]] for n in program.left_behind if env[slots[n]] is not None}
        for members in (left, *(each for each in written.values() if type(each) is dict)):
            for value in members.values():
                transport.contents(value)
        times = end - start, perf_counter() - end
        return Report(self.context.output, None, None, written, left, *times)


def serve(descriptor: int, parent: int) -> None:
    """Takes a job, chunks of it, and None at its end. It leaves when the parent has gone."""
    idle_since: float | None = None

    def look_around(*_: object) -> None:
        if os.getppid() != parent or (idle_since and monotonic() - idle_since > _IDLE_SECONDS):
            os._exit(0)

    # Unlike a thread, a signal also gets its turn in a compiled loop.
    signal.signal(signal.SIGALRM, look_around)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    threads.work_alone()
    ours, connection = socket.socket(fileno=descriptor), Connection(os.dup(descriptor))
    connection.send_bytes(b"ready")
    runner = None
    while True:
        idle_since = monotonic()
        message = connection.recv()
        idle_since = None
        if isinstance(message, range):
            assert runner
            connection.send_bytes(runner.report(message))
        elif message:
            runner = Runner(_mapped(socket.recv_fds(ours, 1, 1)[1][0], message))
        elif runner:
            runner.env.clear()
            runner = None


def _mapped(descriptor: int, extents: list[tuple[int, int]]) -> list[Any]:
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    os.close(descriptor)
    return [whole[start : start + size] for start, size in extents]

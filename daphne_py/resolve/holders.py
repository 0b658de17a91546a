"""Which variables may hold a function. A call of any other name needs no test at run time."""

from collections.abc import Mapping

from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.resolve.scope import Scope
from daphne_py.syntax import nodes


def may_hold_function(name: str, scope: Scope, builtins: Mapping[str, Builtin]) -> bool:
    if name not in scope.visible:
        return False
    if scope.function_holders is None:
        scope.function_holders = _holders(scope, builtins)
    return name in scope.function_holders or "." in name


def _holders(scope: Scope, builtins: Mapping[str, Builtin]) -> set[str]:
    parameters = scope.function.node.parameters if scope.function else ()
    holders = scope.given_functions | {
        p.variable.name for p in parameters if p.type is None or p.type.data_type == "function"
    }
    defined = {*scope.functions, *(s.name for s in scope.statements if type(s) is nodes.Function)}
    from_builtin: dict[str, list[str]] = {}  # which gives no function, unless a variable hides it
    pending = list(scope.statements)
    while pending:
        pending += nodes.substatements(node := pending.pop())
        if isinstance(node, nodes.ForEach):
            holders.add(node.variable.name)
        elif isinstance(node, nodes.Assignment):
            names = [target.variable.name for target in node.targets if not target.region]
            match node.value:
                case nodes.Call(name=called) if called not in defined and _gives_data(
                    builtins.get(called)
                ):
                    from_builtin.setdefault(called, []).extend(names)
                case nodes.Call() | nodes.Name() | nodes.Member() | nodes.Conditional():
                    holders.update(names)
    while hidden := holders & from_builtin.keys():
        holders.update(name for called in hidden for name in from_builtin.pop(called))
    return holders


def _gives_data(builtin: Builtin | None) -> bool:
    return builtin is not None and builtin.result_count is not None and not builtin.gives_members

"""What to write for a name from NumPy, PyTorch, R or MATLAB."""

_SAME_AS = {
    "argmax which.max": "`idxMax(X, axis)`",
    "argmin which.min": "`idxMin(X, axis)`",
    "max amax": "`aggMax(X)` for the largest cell, or `aggMax(X, axis)`",
    "min amin": "`aggMin(X)` for the smallest cell, or `aggMin(X, axis)`",
    "maximum pmax": "`max(A, B)`",
    "minimum pmin": "`min(A, B)`",
    "log": "`ln(X)` for the natural logarithm, or `log(X, base)`",
    "log2 log10": "`log(X, base)`",
    "len": "`nrow(X)` for a matrix, or `length(L)` for a list or a dict",
    "shape size": "`dims(X)` for all sizes, `dim(X, i)` for one, or `nrow(X)` and `ncol(X)`",
    "numel": "`ncell(X)`",
    "zeros zeros_like empty": "`fill(0.0, rows, cols)`",
    "ones ones_like": "`fill(1.0, rows, cols)`",
    "full rep": "`fill(value, rows, cols)`",
    "eye identity": "`diagMatrix(fill(1.0, n, 1))`",
    "diag": "`diagMatrix(column)` or `diagVector(X)`",
    "array asarray tensor c": "`[1, 2, 3]` for a column, or `[1, 2, 3, 4](2, 2)`",
    "list": "`createList(a, b)`",
    "range arange linspace": "`seq(first, last)`, or `first:last` in a loop; both include last",
    "randn rnorm normal": "`randNormal(rows, cols)`",
    "random runif uniform randint": "`rand(rows, cols, min, max, 1.0, seed)`",
    "std sd": "`stddev(X)`",
    "rowSums": "`sum(X, 0)`",
    "colSums": "`sum(X, 1)`",
    "rowMeans": "`mean(X, 0)`",
    "colMeans": "`mean(X, 1)`",
    "dot mm": "`A @ B`",
    "T": "`t(X)`",
    "inv": "`inverse(X)`",
    "eig eigh": "`eigen(X)`",
    "chol": "`cholesky(X)`",
    "ifelse": "`condition ? a : b`",
    "vstack vertcat": "`rbind(A, B)`",
    "hstack horzcat": "`cbind(A, B)`",
    "concatenate stack": "`rbind(A, B)`, `cbind(A, B)` or `cat(axis, A, B)`",
    "ravel view": "`flatten(X)` or `reshape(X, d0, d1, ...)`",
    "argsort": "`order(X, column, ascending, true)`",
    "power square": "`X ^ p`",
    "float double astype": "`as.f64(X)` or `as.f32(X)`",
    "int": "`as.si64(X)`",
    "item": "`as.scalar(X)`",
    "type class": "`typeOf(X)`",
    "disp println printf": "`print(x)`",
    "paste paste0": '`"text" + x`',
    "time tic toc": "`now()`",
    "pi": "`acos(-1.0)`",
    "None NULL null NA": "`nan` for a missing number; there is no value for nothing",
}
CONSTANTS = ("pi", "None", "NULL", "null", "NA")  # the others are written as calls
_BY_NAME = {name: advice for names, advice in _SAME_AS.items() for name in names.split()}


def habit_hint(name: str) -> str | None:
    """`np.zeros` and `X.shape` count as `zeros` and `shape`."""
    advice = _BY_NAME.get(name) or _BY_NAME.get(name.rpartition(".")[2])
    return advice and f"write {advice}"

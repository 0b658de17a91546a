"""Files

The extension names the format: `.csv`, `.tsv`, `.csv.gz`, `.tsv.gz`, `.parquet`, `.mtx`, `.mtx.gz`,
`.npy` or `.dbdf`. [Data](data.md) describes them and the options.
"""

from collections.abc import Callable

from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.site import Site
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.placed import Placed


def file_warner(site: Site, filename: str) -> Callable[[str, str], None]:
    return lambda message, hint: site.warn("file-format", f"{filename}: {message}", hint)


@builtin("readMatrix", pure=False)
def read_matrix(site: Site, filename: str, options: Frame | None = None) -> Matrix:
    """The matrix in a file. Its `.meta` file, if there is one, gives the shape and value type."""
    from daphne_py.formats import files

    backend, warn = site.context.backend, file_warner(site, filename)
    if backend and backend.name == "dask":
        from daphne_py.formats.workers import split_reader

        if matrix := split_reader.read_matrix(backend, filename, options, warn):
            return matrix
    matrix = files.read_matrix(filename, options, warn)
    return matrix.densified() if backend and backend.takes_all else matrix


@builtin("readFrame", pure=False)
def read_frame(site: Site, filename: str, options: Frame | None = None) -> Frame:
    """The frame in a file. Labels come from its `.meta` file, or else from its header."""
    from daphne_py.formats import files

    return files.read_frame(filename, options, file_warner(site, filename))


@builtin("write", pure=False)
def write(site: Site, arg: Matrix | Frame, filename: str, options: Frame | None = None) -> None:
    """Write `arg` and its `.meta` file. A write that fails leaves the old files as they were.

    The [options](data.md#writing-csv) give a CSV file a header, or another delimiter.
    """
    from daphne_py.formats import files

    if type(arg) is Matrix and type(arg.storage) is Placed and arg.storage.backend.name == "dask":
        from daphne_py.formats.workers import split_writer

        if split_writer.write(arg, filename, options):
            return
    files.write(arg, filename, options)


for _name in ("writeMatrix", "writeFrame"):
    builtin(_name, pure=False, doc="Another name for `write`.")(write)

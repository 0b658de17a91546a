"""`daphpy import`."""

from pathlib import Path

from daphne_py.cli.options import Parser


def main(arguments: list[str]) -> int:
    parser = Parser("import", "Turn an ONNX model into a DaphneDSL script and a file of weights.")
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="FOLDER", help="default: this folder"
    )
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    options = parser.parse_args(arguments)
    from daphne_py.onnx.importer import import_to_files

    script, weights = import_to_files(options.model, options.output, options.force)
    print(f"wrote {script} and {weights}")
    return 0

from daphne_py.cli.main import command

command()

import sys

from daphne_py.cli.main import main

sys.exit(main())

import sys

from kpack_pkg.cli.main import main

sys.exit(main())

import sys

from hfpatch._commands.cli import main

if __name__ == "__main__":
    sys.exit(main())

import sys

from export_sdk.cli.main import main

sys.exit(main())

import sys

from bench.models.compare import main

sys.exit(main())

import sys

from bench.gpu.survey import main

sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
sys.exit(main(sys.argv[1:]))

import importlib
import sys

NAMES = ("tmap", "convolution", "checks")

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark '{name}'. Choose from {', '.join(NAMES)}.")
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{module.__doc__.splitlines()[0]}")
    module.main()

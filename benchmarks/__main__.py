import importlib
import sys

QUICK = ("tmap", "convolution", "checks")
NAMES = (*QUICK, "baselines", "departures", "changes", "large", "gate", "grid")

for name in sys.argv[1:] or QUICK:
    if name not in NAMES:
        sys.exit(f"There is no benchmark '{name}'. Choose from {', '.join(NAMES)}.")
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{module.__doc__.splitlines()[0]}")
    module.main()

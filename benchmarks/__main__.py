import importlib
import sys

SPEED = (
    "unet",
    "convolution",
    "step",
    "tmap",
    "primitives",
    "ingest",
    "boxes",
    "waiting",
    "commands",
    "pages",
)
OTHERS = (
    "gpu",
    "large",
    "grid",
    "ablation",
    "frozen",
    "checks",
    "baselines",
    "departures",
    "changes",
    "gate",
    "detection",
)

# Benchmarks start processes, which import this file again.
if __name__ == "__main__":
    for name in sys.argv[1:] or SPEED:
        if name not in SPEED + OTHERS:
            sys.exit(f"There is no benchmark '{name}'. Choose from {', '.join(SPEED + OTHERS)}.")
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{module.__doc__.splitlines()[0]}", flush=True)
        module.main()

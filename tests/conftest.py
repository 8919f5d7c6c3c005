import os

os.environ.setdefault("MPLBACKEND", "Agg")
# The tests run in several processes, whose linear algebra would otherwise compete for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

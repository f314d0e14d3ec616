import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share one GPU

from tests.support.emitters import use_faster_emitters

use_faster_emitters()

import os
import sys

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.parts import Parts
from hive_harness.runtime.merges.worker import Worker

home, repository = sys.argv[1:]
try:
    os.chdir(home)
    Worker(Parts(home), repository).run()
except (HiveError, OSError) as error:
    sys.exit(cause_of(error))

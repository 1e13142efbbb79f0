import os
import sys

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.parts import Parts
from hive_harness.runtime.supervisor import Supervisor

try:
    os.chdir(sys.argv[1])
    Supervisor(Parts(sys.argv[1])).run()
except (HiveError, OSError) as error:
    sys.exit(cause_of(error))

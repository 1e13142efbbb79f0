import os
import sys

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.parts import Parts
from hive_harness.runtime import end_start_up
from hive_harness.runtime.supervisor import Supervisor

end_start_up()
try:
    os.chdir(sys.argv[1])
    Supervisor(Parts(sys.argv[1])).run()
except (HiveError, OSError) as error:
    sys.exit(cause_of(error))

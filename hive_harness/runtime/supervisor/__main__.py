import sys

from hive_harness.runtime.supervisor import main

main(*sys.argv[1:])
